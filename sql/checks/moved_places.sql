-- By city, the places that both tables have, those that lie over $km apart, and the farthest of these.
WITH distances AS (
    SELECT city, poi_id, read_km_between(old.lat, old.lon, new.lat, new.lon) AS km
    FROM old_places AS old JOIN new_places AS new USING (city, poi_id)
)
SELECT city, count(*), count(*) FILTER (km > $km) AS moved, max((km, poi_id))[2], max(km)
FROM distances
GROUP BY city
HAVING moved > 0
ORDER BY moved DESC, city
