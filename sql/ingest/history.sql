-- Events are matched to a saved model's places.

-- name: places
-- Each way in which the rows name a place, once.
SELECT (row_number() OVER ())::INTEGER AS match, city AS sent_city, *
FROM (
    SELECT DISTINCT
        poi_id, city, category, if(point_problem IS NULL, lat, NULL) AS lat, if(point_problem IS NULL, lon, NULL) AS lon
    FROM staged
    WHERE poi_id IS NOT NULL
);

-- name: shared_ids
-- As `cities.shared_ids`, of the staged rows.
SELECT coalesce(avg(shared::INTEGER), 0)
FROM (SELECT min(city) < max(city) AS shared FROM staged WHERE city IS NOT NULL GROUP BY poi_id, floor(lat), floor(lon));

-- name: apply_matches
-- A point that is there and unusable keeps its own reason when the model has no place to lend one.
CREATE OR REPLACE TABLE staged AS
SELECT staged.* REPLACE (
    if(listed, staged.poi_id, coalesce(matches.poi_id, staged.poi_id)) AS poi_id,
    matches.match AS match, matches.city AS city, matches.category AS category, matches.lat AS lat, matches.lon AS lon,
    if(problem = 'unknown_place' AND point_problem NOT IN ('no_coordinates', 'unlisted_place'), point_problem, problem)
        AS point_problem
)
FROM staged LEFT JOIN matches
    ON staged.poi_id = sent_poi_id
    AND staged.city IS NOT DISTINCT FROM sent_city
    AND staged.category IS NOT DISTINCT FROM sent_category
    AND if(point_problem IS NULL, staged.lat, NULL) IS NOT DISTINCT FROM sent_lat
    AND if(point_problem IS NULL, staged.lon, NULL) IS NOT DISTINCT FROM sent_lon;

-- name: visits
-- The visits of the users in `asking`, in the columns of `serving.history.clean_history`.
SELECT
    events.city, user_id, events.poi_id, time_us, events.lat, events.lon, events.category, user_lat, user_lon,
    event_signals, place, sent_lat, sent_lon, sent_category, events.problem
FROM events SEMI JOIN asking USING (user_id) JOIN matches USING (match) LEFT JOIN staged_signals USING (file, line);

-- name: newly_listed
-- Places of the place table that the model lacks.
SELECT count(*), min(events.poi_id) FROM events JOIN matches USING (match) WHERE listed AND place < 0;

-- name: newly_closed
-- Places that the place table says are closed, and that are open among the model's `known_places`.
SELECT count(DISTINCT poi_id), min(poi_id)
FROM place_details AS listed JOIN known_places AS known USING (poi_id)
WHERE listed.closed AND NOT known.closed AND coalesce(listed.city = known.city, true);
