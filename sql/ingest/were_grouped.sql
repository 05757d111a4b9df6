-- A city of the model that holds the places of two labels, of which the model lacks one.
SELECT known.city
FROM sites JOIN known_places AS known ON place = hash(poi_id::VARCHAR) AND cell = read_cell_of(known.lat, known.lon)
GROUP BY known.city
HAVING min(sites.city) < max(sites.city) AND bool_or(sites.city NOT IN (SELECT city FROM known_places))
LIMIT 1
