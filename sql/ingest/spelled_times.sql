-- Times in every other form. A date such as 03/04/2012 is read both ways, and the whole column decides later.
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
FROM parsed
