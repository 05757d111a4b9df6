-- Up to 200 points of each file, the same whatever the order of its rows.
SELECT file, min_by((lat, lon), hash(lat, lon), 200)
FROM staged
WHERE lat IS NOT NULL AND lon IS NOT NULL AND (lat <> 0 OR lon <> 0)
GROUP BY file
ORDER BY file
