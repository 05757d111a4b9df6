-- Each city's size, and how much of it can be trained on: the events before $cut_us that have a history,
-- of users with at least $min_samples of them.
WITH users AS (
    SELECT
        city,
        count(*) AS events,
        greatest(count(DISTINCT time_us) FILTER (time_us < $cut_us) - $min_history, 0) AS samples
    FROM events
    GROUP BY city, user_id
), places AS (
    SELECT city, count(DISTINCT poi_id) AS places, count(DISTINCT poi_id) FILTER (time_us < $cut_us) AS training_places
    FROM events
    GROUP BY city
)
SELECT
    city AS name,
    sum(events)::BIGINT AS events,
    count(*) AS users,
    places,
    training_places,
    coalesce(sum(samples) FILTER (samples >= $min_samples), 0)::BIGINT AS samples,
    count(*) FILTER (samples >= $min_samples) AS training_users
FROM users JOIN places USING (city)
GROUP BY city, places, training_places
ORDER BY 6 DESC, 2 DESC, 1
