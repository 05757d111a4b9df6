-- The box that holds each place's points, by label and file, for the events and for the place table.
CREATE TEMP TABLE spreads AS
SELECT listed, file, city, poi_id, min(lat) AS south, max(lat) AS north, min(lon) AS west, max(lon) AS east
FROM staged
WHERE poi_id IS NOT NULL AND point_problem IS NULL
GROUP BY listed, file, city, poi_id
