-- Eq. 1: a user's history at an event is every strictly earlier event of theirs in that city.
-- A position equal to the place's own coordinates is a check-in. It would give the answer away, so it is not kept.
-- But where most positions lie exactly on another place, they are the origins of trips, and this is a round trip.
WITH positioned AS (
    SELECT city, lat, lon, user_lat, user_lon FROM events WHERE user_lat IS NOT NULL
), places AS (
    SELECT DISTINCT city, lat AS user_lat, lon AS user_lon, true AS is_place FROM positioned
), of_trips AS (
    SELECT city FROM positioned LEFT JOIN places USING (city, user_lat, user_lon)
    GROUP BY city
    HAVING 2 * count(*) FILTER (is_place AND (user_lat, user_lon) != (lat, lon)) > count(*)
)
SELECT
    * REPLACE (
        CASE WHEN (user_lat, user_lon) != (lat, lon) OR city IN (FROM of_trips) THEN user_lat END AS user_lat,
        CASE WHEN (user_lat, user_lon) != (lat, lon) OR city IN (FROM of_trips) THEN user_lon END AS user_lon
    ),
    rank() OVER (PARTITION BY city, user_id ORDER BY time_us) - 1 AS earlier
FROM events
ORDER BY city, user_id, time_us, poi_id
