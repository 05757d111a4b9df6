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

-- name: find_repeats
-- A row within $window_us of the same user's last one at the place repeats it. The earliest stays, so no visit depends
-- on a later row. Of ties the one with the least values stays, so the order of the rows does not matter.
-- Whole rows are sorted only where a hash shows a repeat, which spares a large file the memory.
CREATE TEMP TABLE repeats AS
WITH repeated AS (
    SELECT key
    FROM (SELECT hash(city, user_id, poi_id) AS key, coalesce(time_us, 0) AS time_us FROM events)
    QUALIFY time_us - lag(time_us) OVER (PARTITION BY key ORDER BY time_us) <= $window_us
), ranked AS (
    SELECT
        *, row_number() OVER same AS rank, coalesce(time_us - lag(time_us) OVER same, 0) AS gap_us,
        first(lat) OVER same AS kept_lat, first(lon) OVER same AS kept_lon
    FROM events SEMI JOIN repeated ON key = hash(city, user_id, poi_id)
    WINDOW same AS (
        PARTITION BY city, user_id, poi_id ORDER BY time_us, lat, lon, category, user_lat, user_lon, file, line
    )
)
SELECT
    file, line,
    CASE
        WHEN listed AND read_km_between(lat, lon, kept_lat, kept_lon) > 1 THEN 'conflicting_place'
        WHEN gap_us > 0 THEN 'repeated_visit'
        ELSE 'duplicate'
    END AS reason,
    user_id, poi_id,
    CASE WHEN listed THEN poi_id ELSE make_timestamptz(time_us)::VARCHAR END
FROM ranked
WHERE rank > 1 AND gap_us <= $window_us;

-- name: reject_repeats
INSERT INTO rejected FROM repeats SEMI JOIN events USING (file, line) WHERE reason IN $reasons;

-- name: delete_rejected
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
    bool_and(ends_with(user_id, '.0')) AS float_user_ids,
    bool_and(ends_with(poi_id, '.0')) AS float_poi_ids,
    count(*) FILTER (lost_position) AS lost_positions,
    bool_and(time_us % 86400000000 = 0 OR (time_us // 1000000 + utc_offset) % 86400 = 0) AS dates_only
FROM events
WHERE NOT listed;

-- name: add_signals
CREATE OR REPLACE TABLE events AS FROM events LEFT JOIN staged_signals USING (file, line);
