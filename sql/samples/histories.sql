-- Eq. 1: a user's history at an event is every strictly earlier event of theirs in that city.
-- A position equal to the place's own coordinates is a check-in. It would give the answer away, so it is not kept.
SELECT
    * REPLACE (
        CASE WHEN (user_lat, user_lon) != (lat, lon) THEN user_lat END AS user_lat,
        CASE WHEN (user_lat, user_lon) != (lat, lon) THEN user_lon END AS user_lon
    ),
    rank() OVER (PARTITION BY city, user_id ORDER BY time_us) - 1 AS earlier
FROM events
ORDER BY city, user_id, time_us, poi_id
