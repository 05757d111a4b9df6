-- Batches of any format become the table `staged`.

-- name: create_tables
-- Rows of events and (`listed`) the place table. A cell's text is kept only where it is still needed.
CREATE TABLE staged (
    file INTEGER, line BIGINT, listed BOOLEAN,
    city VARCHAR, user_id VARCHAR, poi_id VARCHAR, category VARCHAR,
    clock_us BIGINT,     -- the time, if it is in one of the quick forms
    zoned BOOLEAN,       -- whether clock_us is UTC already
    time_text VARCHAR,   -- the time in any other form
    clock_zone VARCHAR,  -- the zone of a time that states none, or else the offset that it states
    lat DOUBLE, lon DOUBLE, point_problem VARCHAR, point_text VARCHAR,
    user_lat DOUBLE, user_lon DOUBLE, position_problem VARCHAR,
    match INTEGER        -- in a history, the row's entry in `matches`
);

-- Every row that was dropped. `value` is the text at fault.
CREATE TABLE rejected (file INTEGER, line BIGINT, reason VARCHAR, user_id VARCHAR, poi_id VARCHAR, value VARCHAR);

-- The user's own columns, if any were asked for.
CREATE TABLE staged_signals (
    file INTEGER, line BIGINT,
    place_signals STRUCT(number DOUBLE, label VARCHAR)[], event_signals STRUCT(number DOUBLE, label VARCHAR)[]
);

-- The rows whose weight is 0.
CREATE TABLE weightless (file INTEGER, line BIGINT);

-- What only a place table says. `closed` is null where the table does not say, and `unread` a cell that says neither.
CREATE TABLE place_details (
    file INTEGER, line BIGINT, city VARCHAR, poi_id VARCHAR, name VARCHAR, closed BOOLEAN, unread VARCHAR,
    merged_into VARCHAR
);

-- name: stage
-- Clean one batch, whose columns may be of any type, and parse the forms of time that large files use.
INSERT INTO staged
WITH cleaned AS (
    SELECT
        line,
        read_text_of(coalesce($city::VARCHAR, city::VARCHAR)) AS city,
        read_text_of(user_id) AS user_id,
        read_text_of(poi_id) AS poi_id,
        read_text_of(category) AS category,
        read_text_of("timestamp") AS moment,
        "date"::VARCHAR AS day,
        read_text_of(timezone) AS zone,
        lat AS lat_cell, read_degrees_of(lat) AS north,
        lon AS lon_cell, read_degrees_of(lon) AS east,
        user_lat AS user_lat_cell, read_degrees_of(user_lat) AS user_north,
        user_lon AS user_lon_cell, read_degrees_of(user_lon) AS user_east
    FROM batch
), dated AS (
    SELECT
        *,
        CASE
            WHEN day IS NOT NULL AND regexp_matches(moment, '^\d\d?:\d\d')
                THEN regexp_replace(day, '^\s+|([ T]0?0:00.*|\s+)$', '', 'g') || ' ' || moment
            ELSE moment
        END AS stamp,
        read_point_problem(north, east, lat_cell, lon_cell) AS point_problem,
        CASE
            WHEN user_lat_cell IS NULL AND user_lon_cell IS NULL THEN NULL
            WHEN read_is_blank(user_lat_cell) AND read_is_blank(user_lon_cell) THEN NULL
            ELSE read_point_problem(user_north, user_east, user_lat_cell, user_lon_cell)
        END AS position_problem
    FROM cleaned
), shaped AS (
    SELECT
        *,
        CASE
            WHEN regexp_full_match(stamp, '\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)') THEN 1
            WHEN regexp_full_match(stamp, '\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?') THEN 2
            WHEN regexp_full_match(stamp, '\w{3} \w{3} \d\d \d\d:\d\d:\d\d [+-]\d{4} \d{4}') THEN 3
            -- 201204031800 is a date. 1.35E+12 is what a spreadsheet leaves of a time, and is days off.
            WHEN regexp_full_match(stamp, '(19|20)\d\d(0[1-9]|1[0-2])\d{6}(\d\d)?') THEN NULL
            WHEN regexp_full_match(stamp, '[1-9]\d{8,18}([.,]\d+)?|\d[.,]\d{6,}[eE]\+?\d\d?') THEN 4
        END AS shape
    FROM dated
), counted AS (
    SELECT *, CASE WHEN shape = 4 THEN replace(stamp, ',', '.')::DOUBLE END AS ticks FROM shaped
), parsed AS (
    SELECT
        *,
        CASE shape
            WHEN 1 THEN epoch_us(try_cast(stamp AS TIMESTAMPTZ))
            WHEN 2 THEN epoch_us(try_cast(stamp AS TIMESTAMP))
            WHEN 3 THEN epoch_us(try_strptime(stamp, '%a %b %d %H:%M:%S %z %Y'))
            -- Seconds, milliseconds, microseconds or nanoseconds: only one of them gives a date in our age.
            WHEN 4 THEN try_cast(
                CASE WHEN ticks < 1e11 THEN ticks * 1e6 WHEN ticks < 1e14 THEN ticks * 1e3
                     WHEN ticks < 1e17 THEN ticks ELSE ticks / 1e3 END AS BIGINT
            )
        END AS clock_us
    FROM counted
)
SELECT
    $file, line, $listed,
    read_name_of(city), user_id, poi_id, read_name_of(category),
    clock_us,
    shape <> 2,
    CASE WHEN clock_us IS NULL OR $keep_time_text THEN CASE WHEN NOT read_is_blank(stamp) THEN stamp END END,
    CASE
        WHEN shape IS NULL OR shape = 2 OR $keep_time_text THEN coalesce($clock::VARCHAR, zone)
        WHEN shape = 1 AND stamp[-6] IN ('+', '-') THEN right(stamp, 6)
    END,
    CASE WHEN isfinite(north) THEN north END,
    CASE WHEN isfinite(east) THEN east END,
    point_problem,
    CASE WHEN point_problem <> 'no_coordinates' THEN concat_ws(' ', lat_cell::VARCHAR, lon_cell::VARCHAR) END,
    CASE WHEN position_problem IS NULL AND isfinite(user_north) THEN user_north END,
    CASE WHEN position_problem IS NULL AND isfinite(user_east) THEN user_east END,
    position_problem,
    NULL
FROM parsed;

-- name: reject_ragged
INSERT INTO rejected SELECT $file, line, 'ragged_row', NULL, NULL, text FROM ragged;
