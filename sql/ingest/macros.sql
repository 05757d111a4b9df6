-- A cell as text, without the spaces and padding around it. Null if nothing is left.
CREATE TEMP MACRO read_text_of(cell) AS nullif(
    CASE
        WHEN regexp_matches(cell::VARCHAR, '^[!-~](?:.*[!-~])?$') THEN cell::VARCHAR
        ELSE regexp_replace(cell::VARCHAR, '^[\s\p{Z}\x00\x{200B}\x{FEFF}]+|[\s\p{Z}\x00\x{200B}\x{FEFF}]+$', '', 'g')
    END,
    ''
);

-- A name from cleaned text. Spellings that look the same become the same.
CREATE TEMP MACRO read_name_of(text) AS nfc_normalize(replace(text, chr(160), ' '));

-- A name or a feature, without the plainest marks for no value. Ids, cities and categories have `ids.none_words`.
CREATE TEMP MACRO read_value_of(text) AS CASE WHEN text NOT IN ('NULL', '\N', '#N/A') THEN read_name_of(text) END;

-- Whether a cell that should hold a number or a time holds no value.
CREATE TEMP MACRO read_is_blank(cell) AS
coalesce(regexp_full_match(cell::VARCHAR, '(?i)\s*(nan|nat|na|#?n/a|<na>|null|none|\\n|-)?\s*'), true);

-- A coordinate, also with a decimal comma, a typeset minus or a degree sign.
CREATE TEMP MACRO read_degrees_of(cell) AS coalesce(
    try_cast(cell AS DOUBLE),
    try_cast(translate(cell::VARCHAR, ',−°' || chr(160), '.-') AS DOUBLE)
);

-- Why a pair of coordinates cannot be used, or null if it can. The cells are looked at only when the numbers fail.
CREATE TEMP MACRO read_point_problem(lat, lon, lat_cell, lon_cell) AS
CASE
    WHEN lat = 0 AND lon = 0 THEN 'zero_coordinates'
    WHEN abs(lat) <= 90 AND abs(lon) <= 180 THEN NULL
    WHEN read_is_blank(lat_cell) OR read_is_blank(lon_cell) THEN 'no_coordinates'
    WHEN lat IS NULL OR lon IS NULL THEN 'unreadable_coordinates'
    ELSE 'impossible_coordinates'
END;

-- The square of a hundredth of a degree, about a kilometre, that holds a point. Zones and areas are found by square.
CREATE TEMP MACRO read_cell_of(lat, lon) AS
CASE WHEN abs(lat) <= 90 AND abs(lon) <= 180 THEN round(lat * 100)::BIGINT * 100000 + round(lon * 100)::BIGINT END;

-- Great-circle distance, by the haversine formula.
CREATE TEMP MACRO read_km_between(lat1, lon1, lat2, lon2) AS 12742 * asin(least(1, sqrt(
    sin(radians(lat2 - lat1) / 2) ^ 2 + cos(radians(lat1)) * cos(radians(lat2)) * sin(radians(lon2 - lon1) / 2) ^ 2
)));

-- What all spellings of a number or a UUID share: 007.50 is 7.5. Null for any other id.
CREATE TEMP MACRO read_plain_id(id) AS CASE
    WHEN length(id) > 40 THEN NULL
    WHEN regexp_full_match(id, '\d+(\.\d*)?')
        THEN regexp_replace(CASE WHEN contains(id, '.') THEN rtrim(rtrim(id, '0'), '.') ELSE id END, '^0+(\d)', '\1')
    WHEN regexp_full_match(id, '''\d+|="\d+"|\d{1,3}(,\d{3})+')  -- how spreadsheets show or keep a number
        THEN regexp_replace(translate(id, '''=",', ''), '^0+(\d)', '\1')
    WHEN regexp_full_match(id, '\{?[0-9a-fA-F-]{24,}\}?') THEN lower(translate(id, '{}-', ''))
END;

CREATE TEMP MACRO read_hour_of(time_us, offset_seconds) AS (time_us // 1000000 + offset_seconds) // 3600 % 24;

-- Lower-case text as a truth value, or null.
CREATE TEMP MACRO read_yes_or_no(text) AS CASE
    WHEN regexp_full_match(text, 'true|t|yes|y|x|1([.,]0+)?') THEN true
    WHEN regexp_full_match(text, 'false|f|no|n|0([.,]0+)?') THEN false
END;

-- Whether a lower-case word such as 'permanently_closed' or 'operational' means closed, or null.
CREATE TEMP MACRO read_says_closed(text) AS CASE
    WHEN regexp_full_match(text, '((permanent|temporari)ly[ _-]?)?closed([ _-]?(permanent|temporari)ly)?|inactive') THEN true
    WHEN text IN ('open', 'opened', 'operational', 'operating', 'active') THEN false
END
