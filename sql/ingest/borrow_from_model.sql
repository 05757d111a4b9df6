-- A place table that comes without events takes what it lacks from the model's places, `known_places`.
-- A row with no city is in the nearest city that has its id, or else in the nearest of the model's cities.
CREATE OR REPLACE TABLE staged AS
WITH centres AS (
    SELECT city, median(lat) AS lat, median(lon) AS lon FROM known_places GROUP BY city
), by_id AS (
    SELECT
        file, line, known.city, known.lat, known.lon,
        staged.point_problem IS NOT NULL AND count(*) OVER (PARTITION BY file, line) > 1 AS ambiguous
    FROM staged JOIN known_places AS known USING (poi_id)
    WHERE coalesce(
        staged.city = known.city, read_km_between(staged.lat, staged.lon, known.lat, known.lon) <= $radius_km
        OR staged.point_problem IS NOT NULL
    )
    QUALIFY row_number() OVER (
        PARTITION BY file, line ORDER BY read_km_between(staged.lat, staged.lon, known.lat, known.lon), known.city
    ) = 1
), by_distance AS (
    SELECT file, line, arg_min(centres.city, read_km_between(staged.lat, staged.lon, centres.lat, centres.lon)) AS city
    FROM staged JOIN centres ON read_km_between(staged.lat, staged.lon, centres.lat, centres.lon) <= $radius_km
    WHERE staged.city IS NULL AND staged.point_problem IS NULL
    GROUP BY file, line
)
SELECT staged.* REPLACE (
    coalesce(staged.city, by_id.city, by_distance.city) AS city,
    if(staged.point_problem = 'no_coordinates', by_id.lat, staged.lat) AS lat,
    if(staged.point_problem = 'no_coordinates', by_id.lon, staged.lon) AS lon,
    CASE
        WHEN staged.point_problem <> 'no_coordinates' OR staged.point_problem IS NULL THEN staged.point_problem
        WHEN ambiguous THEN 'ambiguous_place'
        WHEN by_id.city IS NULL THEN 'unknown_place'
    END AS point_problem
)
FROM staged LEFT JOIN by_id USING (file, line) LEFT JOIN by_distance USING (file, line)
