-- Up to 200 of each file's places and of its users' positions, the same whatever the order of its rows.
SELECT file, prefix, min_by((lat, lon), hash(lat, lon), 200)
FROM (
    SELECT file, '' AS prefix, lat, lon FROM staged
    UNION ALL
    SELECT file, 'user_', user_lat, user_lon FROM staged
)
WHERE lat IS NOT NULL AND lon IS NOT NULL AND (lat <> 0 OR lon <> 0)
GROUP BY file, prefix
ORDER BY file, prefix
