-- Events with no point take the city that the place table gives their id, if the table uses no id twice.
CREATE TEMP TABLE relabelled AS
WITH places AS (
    SELECT DISTINCT poi_id, city FROM staged WHERE listed AND point_problem IS NULL
)
SELECT file, line, poi_id, staged.city AS label, places.city
FROM staged JOIN places USING (poi_id)
WHERE NOT listed AND point_problem IS NOT NULL AND staged.city <> places.city
    AND (SELECT count(*) = count(DISTINCT poi_id) FROM places);

UPDATE staged SET city = relabelled.city FROM relabelled WHERE staged.file = relabelled.file AND staged.line = relabelled.line;

SELECT count(*) OVER (), poi_id, label, city FROM relabelled ORDER BY poi_id, label LIMIT 1
