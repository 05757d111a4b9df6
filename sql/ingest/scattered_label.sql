-- The largest label that has over a tenth of its places far from its centre, as when two towns share a name.
SELECT city
FROM sites JOIN (
    SELECT city, quantile_disc(lat, 0.5) AS north, quantile_disc(lon, 0.5) AS east FROM sites GROUP BY city
) USING (city)
GROUP BY city
HAVING 10 * count(*) FILTER (read_km_between(lat, lon, north, east) > $km) > count(*)
ORDER BY count(*) DESC, city
LIMIT 1
