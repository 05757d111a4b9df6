-- The events of the users who have been to more than one city.
SELECT user_id, time_us, city, poi_id, category
FROM events SEMI JOIN (SELECT user_id FROM events GROUP BY user_id HAVING min(city) < max(city)) USING (user_id)
