-- Where the input contradicts itself, in its points.

-- name: sample_points
-- Up to 200 of the squares that hold each file's places, and its users' positions, whatever the order of its rows.
SELECT file, prefix, min_by((lat, lon), hash(lat, lon), 200)
FROM (
    SELECT DISTINCT file, prefix, round(lat * 100) / 100 AS lat, round(lon * 100) / 100 AS lon
    FROM (
        SELECT file, '' AS prefix, lat, lon FROM staged
        UNION ALL
        SELECT file, 'user_', user_lat, user_lon FROM staged
    )
    WHERE lat IS NOT NULL AND lon IS NOT NULL AND (lat <> 0 OR lon <> 0)
)
GROUP BY file, prefix
ORDER BY file, prefix;

-- name: spreads
-- The box that holds each place's points, by label and file, for the events and for the place table.
CREATE TEMP TABLE spreads AS
SELECT
    listed, file, city, poi_id, count(lat) AS rows,
    min(lat) AS south, max(lat) AS north, min(lon) AS west, max(lon) AS east
FROM (SELECT * REPLACE (if(point_problem IS NULL, lat, NULL) AS lat, if(point_problem IS NULL, lon, NULL) AS lon) FROM staged)
WHERE poi_id IS NOT NULL
GROUP BY listed, file, city, poi_id;

-- name: far_from_listed
-- The events that lie over $km from the place table's point.
-- A table that repeats ids numbers them by city, and then says nothing of another city's.
CREATE TEMP TABLE far AS
WITH places AS (
    SELECT poi_id, city, south, west FROM spreads WHERE listed AND rows > 0
), doubted AS (
    SELECT visited.file, visited.city, poi_id, places.south, places.west
    FROM (FROM spreads WHERE NOT listed AND rows > 0) AS visited JOIN places USING (poi_id)
    WHERE coalesce(visited.city = places.city, true)
        OR $across_cities AND (SELECT count(*) = count(DISTINCT poi_id) FROM places)
    QUALIFY row_number() OVER (
        PARTITION BY visited.file, visited.city, poi_id
        ORDER BY read_km_between(visited.south, visited.west, places.south, places.west), places.south, places.west
    ) = 1 AND greatest(
        read_km_between(visited.south, visited.west, places.south, places.west),
        read_km_between(visited.north, visited.east, places.south, places.west),
        read_km_between(visited.south, visited.east, places.south, places.west),
        read_km_between(visited.north, visited.west, places.south, places.west)
    ) > $km
)
SELECT staged.file, line, staged.poi_id, read_km_between(lat, lon, south, west) AS km
FROM staged JOIN doubted
    ON staged.file = doubted.file AND staged.poi_id = doubted.poi_id AND staged.city IS NOT DISTINCT FROM doubted.city
WHERE point_problem IS NULL AND km > $km;

-- name: farthest
-- How many events are far, how many have a point, and the farthest.
SELECT count(*) OVER (), (SELECT sum(rows) FROM spreads WHERE NOT listed), file, line, poi_id, km
FROM far
ORDER BY km DESC, file, line
LIMIT 1;

-- name: clear_far_points
-- The place table then lends its own.
UPDATE staged SET lat = NULL, lon = NULL, point_problem = 'no_coordinates'
FROM far
WHERE staged.file = far.file AND staged.line = far.line;

-- name: scattered_ids
-- How many ids that the place table does not locate have events over $km apart; the share of the ids with several
-- events that look like a device's; and the widest. An id may be another place under another label or beyond
-- $city_km, unless the ids there are piled on a few points, as those from a device's city are.
WITH unlisted AS (
    FROM spreads ANTI JOIN (FROM spreads WHERE listed AND rows > 0) USING (poi_id) WHERE NOT listed AND rows > 0
), revisited AS MATERIALIZED (
    SELECT poi_id, min(south) < max(north) OR min(west) < max(east) AS is_wide
    FROM unlisted
    GROUP BY poi_id
    HAVING sum(rows) > 1
), visited AS MATERIALIZED (
    FROM spreads SEMI JOIN (FROM revisited WHERE is_wide) USING (poi_id) WHERE rows > 0
), piled AS (
    SELECT city FROM visited GROUP BY city HAVING 2 * count(DISTINCT (south, west)) <= count(DISTINCT poi_id)
), spans AS (
    SELECT
        poi_id, min(file) AS file, read_km_between(min(south), min(west), max(north), max(east)) AS km,
        bool_or(is_piled) AS any_piled
    FROM (SELECT *, EXISTS (FROM piled WHERE piled.city IS NOT DISTINCT FROM visited.city) AS is_piled FROM visited)
    GROUP BY poi_id, CASE WHEN NOT is_piled THEN city END
)
SELECT
    count(*) OVER (), count(*) FILTER (any_piled AND $from_devices OR km <= $city_km) OVER () / (SELECT count(*) FROM revisited),
    file, poi_id, km
FROM spans
WHERE km > $km
ORDER BY km DESC, poi_id, file
LIMIT 1;
