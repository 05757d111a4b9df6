SELECT
    city, count(*) AS places, quantile_disc(lat, 0.5) AS lat, quantile_disc(lon, 0.5) AS lon,
    city IN (SELECT city FROM known_places) AS is_known
FROM sites
WHERE city IS NOT NULL
GROUP BY city
ORDER BY places DESC, city
