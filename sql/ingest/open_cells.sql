-- The squares that need a city.
SELECT cell, any_value(lat) AS lat, any_value(lon) AS lon, count(*) AS places
FROM sites
WHERE $regroup OR city IS NULL
GROUP BY cell
ORDER BY cell
