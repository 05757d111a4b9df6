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
FROM sizes LEFT JOIN of_heavy_users USING (city, user_id)
