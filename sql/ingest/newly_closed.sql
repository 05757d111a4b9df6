-- Places that the place table says are closed, and that are open among the model's `known_places`.
SELECT count(DISTINCT poi_id), min(poi_id)
FROM place_details AS listed JOIN known_places AS known USING (poi_id)
WHERE listed.closed AND NOT known.closed AND coalesce(listed.city = known.city, true)
