-- The label that most of an area's labelled places have, where there is one.
SELECT area, city
FROM sites JOIN cell_areas USING (cell)
WHERE city IS NOT NULL
GROUP BY area, city
QUALIFY 2 * count(*) > sum(count(*)) OVER (PARTITION BY area)
