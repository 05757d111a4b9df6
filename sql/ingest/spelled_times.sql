-- Times in every other form. A date such as 03/04/2012 is read both ways, and the whole column decides later.
CREATE TABLE spelled_times AS
WITH plain AS (
    -- Without the weekday and a zone's name after its offset, and with 20120403T180009 spread out.
    SELECT time_text, regexp_replace(
        regexp_replace(
            upper(time_text), '^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*[.,]?\s+|([+-]\d\d:?\d\d|Z) ?[\[(].+[\])]$', '\2', 'g'
        ),
        '^(\d{4})(\d\d)(\d\d)[T ]?(\d\d)(\d\d)(\d\d)?', '\1-\2-\3 \4:\5:\6'
    ) AS text
    FROM (SELECT DISTINCT time_text FROM staged WHERE time_text IS NOT NULL)
), pieces AS (
    SELECT time_text, text, unnest(regexp_extract(
        regexp_replace(text, '\p{Z}', ' ', 'g'),
        '^([^:]+?)(?:(?: AT |[T ,_]+)(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?)?)? *(?:([AP])\.?M\.?)? *(Z|UTC|GMT)? *'
            || '(?:([+-])([01]?\d):?([0-5]\d)?)?( \d{4})?)?$',
        ['day', 'hours', 'minutes', 'seconds', 'half', 'utc', 'sign', 'zone_hours', 'zone_minutes', 'year']
    ))
    FROM plain
), numbers AS (
    SELECT
        time_text,
        sign <> '' OR utc <> '' AS zoned,
        contains(day, '.') AS dotted,
        -- 12-04-03 could start with the year, and is left unread.
        regexp_full_match(day, '\d\d?[./] ?\d\d?[./] ?\d\d(\d\d)?\.?|\d\d?-\d\d?-\d{4}') AS either_way,
        trim(regexp_replace(day || year, '[ ,./年月日-]+', ' ', 'g')) AS words,
        CASE WHEN regexp_full_match(text, '\d{5}([.,]\d+)?') THEN replace(text, ',', '.')::DOUBLE END AS serial,
        CASE
            WHEN hours = '' THEN 0
            WHEN half = '' AND hours::INTEGER <= 24 THEN hours::INTEGER
            WHEN half <> '' AND hours::INTEGER <= 12 THEN hours::INTEGER % 12 + CASE half WHEN 'P' THEN 12 ELSE 0 END
        END * 3600
            + ('0' || minutes)::INTEGER * 60 + ('0' || replace(seconds, ',', '.'))::DOUBLE
            - (sign || '1')::INTEGER * (('0' || zone_hours)::INTEGER * 3600 + ('0' || zone_minutes)::INTEGER * 60)
            AS seconds_into_day
    FROM pieces
)
SELECT
    time_text, zoned, dotted, either_way, serial BETWEEN 25934 AND 73050 AS is_serial,
    CASE
        WHEN serial BETWEEN 25934 AND 73050 THEN round((serial - 25569) * 86400)::BIGINT * 1000000
        ELSE epoch_us(CASE
            WHEN either_way THEN try_strptime(words, ['%d %m %y', '%d %m %Y'])
            WHEN regexp_full_match(words, '\d{4} \d\d? \d\d?') THEN try_strptime(words, '%Y %m %d')
            WHEN regexp_full_match(words, '\d{8}') THEN try_strptime(words, '%Y%m%d')
            ELSE try_strptime(words, ['%d %b %y', '%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y', '%Y %b %d'])
        END) + (seconds_into_day * 1e6)::BIGINT
    END AS clock_us,
    CASE
        WHEN either_way THEN epoch_us(try_strptime(words, ['%m %d %y', '%m %d %Y'])) + (seconds_into_day * 1e6)::BIGINT
    END AS month_first_us
FROM numbers
