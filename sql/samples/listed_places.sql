SELECT * EXCLUDE (city) FROM listed_places WHERE city = $city ORDER BY poi_id
