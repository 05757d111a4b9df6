CREATE TABLE user_sizes AS
SELECT city, user_id, count(*) AS events, count(DISTINCT poi_id) AS places, min(time_us) AS first_us, max(time_us) AS last_us
FROM events
WHERE NOT listed
GROUP BY city, user_id
