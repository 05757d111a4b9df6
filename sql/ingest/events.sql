-- Staged rows become the table `events`.

-- name: judge
-- Events and listed places, each with the first reason why it cannot be used, if there is one.
CREATE TABLE events AS
WITH judged AS (
    SELECT *, CASE
        WHEN user_id IS NULL AND NOT listed THEN 'no_user_id'
        WHEN poi_id IS NULL THEN 'no_poi_id'
        WHEN listed THEN point_problem
        -- A local time has no zone without a place, and then the place is at fault.
        WHEN time_problem = 'unreadable_zone' THEN coalesce(point_problem, time_problem)
        ELSE coalesce(time_problem, point_problem)
    END AS problem
    FROM timed
)
SELECT
    city, user_id, poi_id, time_us,
    read_zone_offset(place_zone, time_us)::INTEGER AS utc_offset,
    lat, lon, category, user_lat, user_lon,
    file, line, listed, match, zoneless, position_problem IS NOT NULL AS lost_position, problem,
    CASE
        WHEN problem = time_problem THEN time_value
        WHEN ends_with(problem, '_place') THEN poi_id
        WHEN problem = point_problem THEN point_text
    END AS value
FROM judged;

-- name: drop_unusable
INSERT INTO rejected SELECT file, line, problem, user_id, poi_id, value FROM events WHERE problem IS NOT NULL;

DELETE FROM events WHERE problem IS NOT NULL;

-- name: drop_duplicates
-- Of the rows that share a key, the one with the least values stays, so the order of the rows does not matter.
-- Only rows whose key's hash repeats are sorted, which spares a large file the memory.
INSERT INTO rejected
WITH repeated AS (
    SELECT hash(city, user_id, poi_id, time_us) AS key FROM events GROUP BY key HAVING count(*) > 1
), ranked AS (
    SELECT *, row_number() OVER same AS rank, first(lat) OVER same AS kept_lat, first(lon) OVER same AS kept_lon
    FROM events SEMI JOIN repeated ON key = hash(city, user_id, poi_id, time_us)
    WINDOW same AS (
        PARTITION BY city, user_id, poi_id, time_us ORDER BY lat, lon, category, user_lat, user_lon, file, line
    )
)
SELECT
    file, line,
    CASE
        WHEN listed AND read_km_between(lat, lon, kept_lat, kept_lon) > 1 THEN 'conflicting_place'
        ELSE 'duplicate'
    END,
    user_id, poi_id,
    CASE WHEN listed THEN poi_id ELSE make_timestamptz(time_us)::VARCHAR END
FROM ranked
WHERE rank > 1;

DELETE FROM events USING rejected WHERE events.file = rejected.file AND events.line = rejected.line;

-- name: summary
SELECT
    count(*) AS events,
    count(DISTINCT user_id) AS users,
    (SELECT count(*) FROM (SELECT DISTINCT city, poi_id FROM events WHERE NOT listed)) AS places,
    min(time_us) AS first_us,
    max(time_us) AS last_us,
    (SELECT count(*) FROM events WHERE listed) AS listed_places,
    (SELECT count(DISTINCT category) FROM events) AS categories,
    coalesce(list(DISTINCT file) FILTER (zoneless), []) AS zoneless_files,
    count(*) FILTER (lost_position) AS lost_positions,
    bool_and(time_us % 86400000000 = 0 OR (time_us // 1000000 + utc_offset) % 86400 = 0) AS dates_only
FROM events
WHERE NOT listed;

-- name: add_signals
CREATE OR REPLACE TABLE events AS FROM events LEFT JOIN staged_signals USING (file, line);
