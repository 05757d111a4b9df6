-- A place that the model does not know goes to the nearest model city within the radius. A row with a label of its
-- own moves only from half as far, like a district, and only if its id is free there. Otherwise it keeps the label.
CREATE OR REPLACE TABLE staged AS
WITH centres AS (
    SELECT city, median(lat) AS lat, median(lon) AS lon FROM known_places GROUP BY city
), strays AS (
    SELECT file, line, city, poi_id, lat, lon
    FROM staged ANTI JOIN centres USING (city)
    WHERE point_problem IS NULL AND (city IS NULL OR NOT $trust_labels OR $ignore_labels)
), near AS (
    SELECT
        file, line, poi_id, centres.city, strays.city IS NOT NULL AS labelled,
        read_km_between(strays.lat, strays.lon, centres.lat, centres.lon) AS km
    FROM strays JOIN centres ON abs(strays.lat - centres.lat) <= $radius_km / 110
), nearest AS (
    SELECT file, line, city
    FROM near ANTI JOIN known_places USING (city, poi_id)
    WHERE km <= CASE WHEN labelled THEN $radius_km / 2 ELSE $radius_km END
    QUALIFY row_number() OVER (PARTITION BY file, line ORDER BY km, city) = 1
)
SELECT staged.* REPLACE (
    coalesce(nearest.city, staged.city) AS city,
    coalesce(point_problem, CASE WHEN coalesce(nearest.city, staged.city) IS NULL THEN 'outside_model' END)
        AS point_problem
)
FROM staged LEFT JOIN nearest USING (file, line)
