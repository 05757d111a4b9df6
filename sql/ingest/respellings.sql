-- Each city name that gives way to a better spelling of itself. A name with no coordinates may be anywhere.
WITH measured AS (
    SELECT
        city, plain, known,
        median(lat) FILTER (point_problem IS NULL) AS lat,
        median(lon) FILTER (point_problem IS NULL) AS lon,
        row_number() OVER (ORDER BY known DESC, count(*) DESC, city) AS rank
    FROM spellings LEFT JOIN staged USING (city)
    GROUP BY city, plain, known
)
SELECT old.city, arg_min(new.city, new.rank) AS better
FROM measured AS old JOIN measured AS new USING (plain)
WHERE NOT old.known
    AND (old.lat IS NULL OR new.lat IS NULL OR read_km_between(old.lat, old.lon, new.lat, new.lon) <= $radius_km)
GROUP BY old.city
HAVING better <> old.city
ORDER BY old.city
