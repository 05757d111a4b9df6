-- Rows that were read correctly, and must still not be learnt from.

-- name: find_forgotten
-- Each id is digested once.
CREATE TEMP TABLE forgotten AS
FROM (SELECT DISTINCT user_id FROM staged) WHERE sha256($salt || user_id) IN (SELECT unnest($digests::VARCHAR[]));

-- name: drop_forgotten
-- The rows are rejected without the id, and without the places that the user went to.
INSERT INTO rejected SELECT file, line, 'forgotten_user', NULL, NULL, NULL FROM staged SEMI JOIN forgotten USING (user_id);

DELETE FROM staged WHERE user_id IN (FROM forgotten);

-- There is no telling whose a ragged row is, so none is quoted.
UPDATE rejected SET value = NULL;

-- name: first_negative_weight
SELECT file, line FROM staged_signals WHERE event_signals[-1].number < 0 ORDER BY file, line LIMIT 1;

-- name: drop_weightless
INSERT INTO rejected
SELECT file, line, 'zero_weight', user_id, poi_id, NULL FROM staged SEMI JOIN weightless USING (file, line);

DELETE FROM staged USING weightless WHERE staged.file = weightless.file AND staged.line = weightless.line;

-- name: mark_future
UPDATE events SET problem = 'future_time', value = make_timestamptz(time_us)::VARCHAR
WHERE time_us > $latest_us AND NOT listed;

-- name: future_rows
SELECT city, count(*) FROM events WHERE problem = 'future_time' GROUP BY city ORDER BY 2 DESC, 1;

-- name: periods
-- The log's stretches with no pause of over $pause_days. The main one has most events.
CREATE TEMP TABLE periods AS
WITH days AS (
    SELECT time_us // 86400000000 AS day, count(*) AS rows FROM events WHERE NOT listed GROUP BY day
), starts AS (
    SELECT *, coalesce(day - lag(day) OVER (ORDER BY day) > $pause_days, false) AS is_start FROM days
)
SELECT min(day) AS first_day, max(day) AS last_day, row_number() OVER (ORDER BY sum(rows) DESC, min(day) DESC) = 1 AS is_main
FROM (SELECT *, sum(is_start::INTEGER) OVER (ORDER BY day) AS period FROM starts)
GROUP BY period;

-- name: mark_strays
-- The rows outside the main period. A city may have been logged in a time of its own, though not before phones were.
UPDATE events SET problem = 'stray_time', value = make_timestamptz(time_us)::VARCHAR
FROM periods
WHERE is_main AND time_us // 86400000000 NOT BETWEEN first_day AND last_day AND city NOT IN (
    SELECT city FROM events, periods WHERE is_main AND NOT listed
    GROUP BY city
    HAVING count(*) >= $own_rows AND min(time_us) >= epoch_us(DATE '2005-01-01')
        AND NOT bool_or(time_us // 86400000000 BETWEEN first_day AND last_day)
);

-- name: strays
-- How many rows are marked, of how many; and the farthest, with its days from the main period.
SELECT
    count(*), (SELECT count(*) FROM events WHERE NOT listed), max(days), arg_max((file, line, value), (days, -file, -line))
FROM (
    SELECT *, greatest(first_day - time_us // 86400000000, time_us // 86400000000 - last_day) AS days
    FROM events, periods
    WHERE is_main AND problem = 'stray_time'
);

-- name: keep_strays
UPDATE events SET problem = NULL, value = NULL WHERE problem = 'stray_time';

-- name: user_sizes
-- Counting distinct places is slow, so it is done only for users who have the $min_events to be doubted.
CREATE TABLE user_sizes AS
WITH sizes AS MATERIALIZED (
    SELECT city, user_id, count(*) AS events, min(time_us) AS first_us, max(time_us) AS last_us
    FROM events
    WHERE NOT listed
    GROUP BY city, user_id
), of_heavy_users AS (
    SELECT city, user_id, count(DISTINCT poi_id) AS places
    FROM events SEMI JOIN (SELECT user_id FROM sizes GROUP BY user_id HAVING sum(events) >= $min_events) USING (user_id)
    GROUP BY city, user_id
)
FROM sizes LEFT JOIN of_heavy_users USING (city, user_id);

-- name: dominant_users
-- The cities of each user who is out of all proportion to the others, in one city or in the whole log (no city).
-- The measure is the fifth heaviest user, so that a few bots cannot hide behind each other.
CREATE TABLE dominant_users AS
WITH sizes AS (
    SELECT
        city,
        user_id,
        sum(events) AS events,
        sum(events) / sum(places) AS visits_a_place,
        greatest((max(last_us) - min(first_us)) / 86400e6, 1) AS days
    FROM user_sizes
    GROUP BY GROUPING SETS ((city, user_id), (user_id))
), crowds AS (
    SELECT
        city,
        max(events, 5) AS heaviest,
        sum(events) - list_sum(list_transform(heaviest, lambda n: if(n > $outsized * heaviest[5], n, 0))) AS ordinary
    FROM sizes
    GROUP BY city
    HAVING count(*) > 5
), dominant AS (
    SELECT user_id
    FROM sizes JOIN crowds ON sizes.city IS NOT DISTINCT FROM crowds.city
    WHERE events >= $min_events AND CASE
        WHEN events <= $outsized * heaviest[5] THEN events > 2 * heaviest[5] AND events / days >= $burst_a_day
        WHEN events / days >= $tireless_a_day THEN true
        -- At a person's pace, one who goes everywhere lifts no place, and the heavy user of a tiny log is its data.
        ELSE (events > ordinary AND visits_a_place >= $visits_a_place OR events >= $flood)
            AND (SELECT ordinary FROM crowds WHERE city IS NULL) >= $min_rest
    END
)
SELECT city, user_id, events FROM user_sizes SEMI JOIN dominant USING (user_id);

-- name: drop_dominant
INSERT INTO rejected
SELECT file, line, 'dominant_user', user_id, poi_id, NULL FROM events SEMI JOIN dominant_users USING (user_id);

DELETE FROM events WHERE user_id IN (SELECT user_id FROM dominant_users);

-- name: heavy_users
-- The users who were dropped, and each city's heaviest of the others if they have a large share of it.
WITH heavy AS (
    SELECT user_id, city, events, true AS dropped FROM dominant_users
    UNION ALL
    SELECT first(user_id ORDER BY events DESC, user_id), city, max(events), false
    FROM (
        SELECT *, sum(events) OVER (PARTITION BY city) AS total FROM user_sizes ANTI JOIN dominant_users USING (user_id)
    )
    WHERE events >= $min_events AND events >= $min_share * total
    GROUP BY city
), first_rows AS (
    SELECT user_id, unnest(min({'file': file, 'line': line}))
    FROM (SELECT user_id, file, line FROM events UNION ALL SELECT user_id, file, line FROM rejected)
    SEMI JOIN heavy USING (user_id)
    GROUP BY user_id
)
FROM heavy JOIN first_rows USING (user_id) ORDER BY events DESC, city, user_id;
