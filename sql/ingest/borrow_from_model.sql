-- A row of history takes its city, and whatever it lacks, from the model's place of the same id.
-- Under another label it is the same place only if it is on the same spot: ids may repeat from city to city.
CREATE OR REPLACE TABLE staged AS
WITH candidates AS (
    SELECT
        row.file, row.line, known.city, known.lat, known.lon, known.category::VARCHAR AS category,
        coalesce(known.city = row.city, false) AS same_label,
        row.city IS NULL OR $ignore_labels AS unlabelled,
        CASE WHEN row.point_problem IS NULL THEN read_km_between(row.lat, row.lon, known.lat, known.lon) END AS km
    FROM staged AS row JOIN known_places AS known ON known.poi_id = row.poi_id
), best AS (
    SELECT *, NOT same_label AND km IS NULL AND count(*) OVER (PARTITION BY file, line) > 1 AS ambiguous
    FROM candidates
    WHERE same_label
        OR CASE WHEN unlabelled THEN coalesce(km <= $radius_km, true) ELSE km <= 1 AND NOT $trust_labels END
    QUALIFY row_number() OVER (PARTITION BY file, line ORDER BY same_label DESC, km, city) = 1
)
SELECT staged.* REPLACE (
    coalesce(best.city, CASE WHEN NOT $ignore_labels THEN staged.city END) AS city,
    coalesce(staged.category, best.category) AS category,
    CASE WHEN point_problem IS NULL THEN staged.lat ELSE best.lat END AS lat,
    CASE WHEN point_problem IS NULL THEN staged.lon ELSE best.lon END AS lon,
    CASE
        WHEN ambiguous THEN 'ambiguous_place'
        WHEN best.city IS NOT NULL THEN NULL
        WHEN point_problem IN ('no_coordinates', 'unlisted_place') THEN 'unknown_place'
        ELSE point_problem
    END AS point_problem
)
FROM staged LEFT JOIN best USING (file, line)
