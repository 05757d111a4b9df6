-- Staged times become UTC.

-- name: survey
-- Whether any time is left to parse, and the zones that are named.
SELECT
    (SELECT count(time_text) > 0 FROM staged),
    (SELECT coalesce(list(DISTINCT clock_zone), []) FROM staged WHERE clock_zone IS NOT NULL);

-- name: parse_spelled
-- Times in every other form. A date such as 03/04/2012 is read both ways, and each file decides later.
CREATE TABLE spelled_times AS
WITH tidied AS (
    -- strptime has no code for 'Tues.', for a zone's name after its offset, or for the optional T of 20120403T1800.
    SELECT time_text, upper(time_text)
        .regexp_replace('\p{Z}', ' ', 'g')
        .regexp_replace('^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*[.,]?\s+|([+-]\d\d:?\d\d|Z) ?[\[(].+[\])]$', '\2', 'g')
        .regexp_replace('^(\d{8})[T ]?(\d\d)(\d\d)(\d\d)?', '\1 \2:\3:\4') AS text
    FROM (SELECT DISTINCT time_text FROM staged WHERE time_text IS NOT NULL)
), parts AS (
    -- The date and the clock are read apart, or every pairing of their formats would have to be tried.
    SELECT time_text, text, unnest(regexp_extract(
        text,
        '^([^:]+?)(?:(?: AT |[T ,_]+)(\d\d?(?::\d\d)+:?(?:[^\d:].*?)??)(?:([+-][01]?\d(?::?\d\d)?):?)?( \d{4})?)?$',
        ['day', 'clock', 'utc_offset', 'year']
    ))
    FROM tidied
), parsed AS (
    SELECT
        *,
        (day || year).regexp_replace('[ ,./年月日-]+', ' ', 'g').trim() AS words,
        -- 12-04-03 could start with the year, and is left unread.
        day SIMILAR TO '\d\d?[./] ?\d\d?[./] ?\d\d(\d\d)?\.?|\d\d?-\d\d?-\d{4}' AS either_way,
        CASE
            WHEN either_way THEN try_strptime(words, ['%d %m %y', '%d %m %Y'])
            WHEN words SIMILAR TO '\d{4} [\d ]+|\d{8}' THEN try_strptime(words, ['%Y %m %d', '%Y%m%d'])
            ELSE try_strptime(words, ['%d %b %y', '%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y', '%Y %b %d'])
        END AS date,
        if(either_way, try_strptime(words, ['%m %d %y', '%m %d %Y']), NULL) AS month_first_date,
        clock.replace(',', '.').regexp_replace('Z|UTC|GMT|[: ]*([AP])\.?(M)\.?', '\1\2', 'g').rtrim(': ') AS bare_clock,
        utc_offset.regexp_replace('^(.)(\d(:?\d\d)?)$', '\10\2') AS padded_offset,
        -- Every format has %z: in a mixed list, DuckDB gives a time with no offset that of an earlier row.
        try_strptime(
            if(clock = '', '0:00', bare_clock) || if(utc_offset = '', '+00', padded_offset),
            ['%H:%M:%S%z', '%H:%M%z', '%H:%M:%S%p%z', '%H:%M%p%z', '%H:%M:%S.%n%z', '%H:%M:%S.%n%p%z',
             '24:%M:%S%z', '24:%M%z', '24:%M:%S.%n%z']
        ) AS time_of_day,
        if(text SIMILAR TO '\d{5}([.,]\d+)?', replace(text, ',', '.')::DOUBLE, NULL) AS serial
    FROM parts
)
SELECT
    time_text,
    utc_offset <> '' OR regexp_matches(clock, 'Z|UTC|GMT') AS zoned,
    contains(day, '.') AS dotted,
    either_way,
    serial BETWEEN 25934 AND 73050 AS is_serial,
    -- strptime puts a clock on 1 January 1900, and 24:00 belongs to the next day.
    round((epoch_ns(time_of_day) - epoch_ns(DATE '1900-01-01')) / 1000)::BIGINT
        + if(starts_with(clock, '24'), 86400000000, 0) AS into_day_us,
    if(is_serial, round((serial - 25569) * 86400)::BIGINT * 1000000, epoch_us(date) + into_day_us) AS clock_us,
    epoch_us(month_first_date) + into_day_us AS month_first_us
FROM parsed;

-- name: parse_formatted
CREATE TABLE spelled_times AS
SELECT time_text, epoch_us(try_strptime(time_text, $format)) AS clock_us, regexp_matches($format, '%[zZ]') AS zoned
FROM (SELECT DISTINCT time_text FROM staged WHERE time_text IS NOT NULL);

-- name: day_or_month
-- For each file: a date that can only be day first, one that can only be month first, and one that could be either.
-- With dots the day comes first wherever they are the custom, so such a date needs no proof.
SELECT
    file,
    min((time_text, line)) FILTER (either_way AND spelled.clock_us IS NOT NULL AND month_first_us IS NULL),
    min((time_text, line)) FILTER (either_way AND spelled.clock_us IS NULL AND month_first_us IS NOT NULL),
    min((time_text, line)) FILTER (either_way AND spelled.clock_us <> month_first_us),
    bool_and(dotted) FILTER (either_way),
    bool_or(is_serial)
FROM staged JOIN spelled_times AS spelled USING (time_text)
GROUP BY file
ORDER BY file;

-- name: take_month_first
-- These rows then count as read, since another file may have the same text in the other order.
UPDATE staged SET clock_us = month_first_us, zoned = spelled.zoned, time_text = NULL
FROM spelled_times AS spelled
WHERE staged.time_text = spelled.time_text AND month_first_us IS NOT NULL AND file IN $files;

-- name: squares
-- Each square that holds a place, or else a user, and its centre.
SELECT DISTINCT read_cell_of(north, east) AS cell, round(north * 100) / 100 AS lat, round(east * 100) / 100 AS lon
FROM (SELECT coalesce(lat, user_lat) AS north, coalesce(lon, user_lon) AS east FROM staged)
WHERE cell IS NOT NULL;

-- name: timed
-- Staged rows with their time in UTC, or the reason why they have none.
CREATE TEMP VIEW timed AS
WITH clocks AS (
    SELECT
        staged.*,
        coalesce(spelled.clock_us, staged.clock_us) AS read_us,
        read_us BETWEEN epoch_us(TIMESTAMP '1971-01-01') AND epoch_us(TIMESTAMP '2100-01-01') - 1 AS plausible,
        NOT CASE WHEN spelled.clock_us IS NULL THEN staged.zoned ELSE spelled.zoned END AS zoneless,
        CASE
            WHEN read_us IS NULL AND time_text IS NULL THEN 'no_time'
            WHEN read_us IS NULL THEN 'unreadable_time'
            WHEN NOT plausible THEN 'impossible_time'
        END AS clock_problem,
        CASE WHEN clock_problem IS NOT NULL THEN coalesce(time_text, try(make_timestamp(read_us))::VARCHAR) END
            AS clock_value,
        cell_zones.name AS place_zone,
        CASE WHEN clock_zone = 'local' THEN cell_zones.name ELSE zone_texts.name END AS clock_zone_name,
        -- An empty cell in a zone column leaves the time in UTC.
        CASE WHEN clock_zone IS NULL THEN 0 ELSE zone_texts.seconds END AS clock_zone_seconds
    FROM staged
    LEFT JOIN spelled_times AS spelled USING (time_text)
    LEFT JOIN zone_texts ON zone_texts.text = staged.clock_zone
    LEFT JOIN cell_zones ON cell_zones.cell = read_cell_of(coalesce(lat, user_lat), coalesce(lon, user_lon))
), instants AS (
    SELECT *, CASE
        WHEN NOT plausible THEN NULL
        WHEN NOT zoneless THEN read_us
        WHEN clock_zone_name IS NULL THEN read_us - clock_zone_seconds * 1000000::BIGINT
        ELSE read_to_utc(clock_zone_name, read_us)
    END AS time_us
    FROM clocks
)
SELECT
    *,
    CASE WHEN time_us IS NULL THEN coalesce(clock_problem, 'unreadable_zone') END AS time_problem,
    CASE WHEN time_us IS NULL THEN CASE WHEN plausible THEN clock_zone ELSE clock_value END END AS time_value
FROM instants;

-- name: opposed_offsets
-- For each file: the times that state the opposite of the offset at their place, and the first of them; and how many
-- of them fall in the night as they are read, and as local time.
SELECT
    file, zoneless, count(*), min((line, clock_zone, place_zone)),
    count(*) FILTER (read_hour_of(time_us, -clock_zone_seconds) IN $night),
    count(*) FILTER (read_hour_of(time_us, clock_zone_seconds) IN $night)
FROM timed
WHERE CASE
    WHEN clock_zone_seconds <> 0 AND plausible THEN clock_zone_seconds = -read_zone_offset(place_zone, read_us)
END
GROUP BY file, zoneless
ORDER BY file, zoneless;

-- name: rhythm
-- Events whose times state no zone, by local hour: as they are read, and if UTC and local time changed places.
-- Also the first and last time. $read_as_utc are the files whose times were taken for UTC.
SELECT
    file, read_hour_of(time_us, utc_offset) AS hour,
    read_hour_of(time_us, if(file IN $read_as_utc::INTEGER[], 0, 2 * utc_offset)) AS other_hour,
    count(*) AS events, min(time_us) AS first_us, max(time_us) AS last_us
FROM events
WHERE zoneless AND NOT listed
GROUP BY ALL;
