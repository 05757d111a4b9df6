-- Where the input contradicts itself, in its points or its ids.

-- name: sample_points
-- Up to 200 of each file's places and of its users' positions, the same whatever the order of its rows.
SELECT file, prefix, min_by((lat, lon), hash(lat, lon), 200)
FROM (
    SELECT file, '' AS prefix, lat, lon FROM staged
    UNION ALL
    SELECT file, 'user_', user_lat, user_lon FROM staged
)
WHERE lat IS NOT NULL AND lon IS NOT NULL AND (lat <> 0 OR lon <> 0)
GROUP BY file, prefix
ORDER BY file, prefix;

-- name: spreads
-- The box that holds each place's points, by label and file, for the events and for the place table.
CREATE TEMP TABLE spreads AS
SELECT listed, file, city, poi_id, min(lat) AS south, max(lat) AS north, min(lon) AS west, max(lon) AS east
FROM staged
WHERE poi_id IS NOT NULL AND point_problem IS NULL
GROUP BY listed, file, city, poi_id;

-- name: far_from_listed
-- How many events lie over $km from the place table's point, and the farthest of them.
-- A table that repeats ids numbers them by city, and then says nothing of another city's.
WITH places AS (
    SELECT poi_id, city, south, west FROM spreads WHERE listed
), doubted AS (
    SELECT visited.file, visited.city, poi_id, places.south, places.west
    FROM (FROM spreads WHERE NOT listed) AS visited JOIN places USING (poi_id)
    WHERE coalesce(visited.city = places.city, true) OR (SELECT count(*) = count(DISTINCT poi_id) FROM places)
    QUALIFY row_number() OVER (
        PARTITION BY visited.file, visited.city, poi_id
        ORDER BY read_km_between(visited.south, visited.west, places.south, places.west), places.south, places.west
    ) = 1 AND greatest(
        read_km_between(visited.south, visited.west, places.south, places.west),
        read_km_between(visited.north, visited.east, places.south, places.west),
        read_km_between(visited.south, visited.east, places.south, places.west),
        read_km_between(visited.north, visited.west, places.south, places.west)
    ) > $km
), far AS (
    SELECT staged.file, line, staged.poi_id, read_km_between(lat, lon, south, west) AS km
    FROM staged JOIN doubted
        ON staged.file = doubted.file AND staged.poi_id = doubted.poi_id AND staged.city IS NOT DISTINCT FROM doubted.city
    WHERE point_problem IS NULL AND km > $km
)
SELECT count(*) OVER (), file, line, poi_id, km FROM far ORDER BY km DESC, file, line LIMIT 1;

-- name: scattered_ids
-- How many ids that the place table does not locate have events over $km apart, and the widest of them.
-- An id may be another place under another label, unless that label's ids are piled on a few points,
-- as those from a device's city are.
WITH wide AS (
    SELECT poi_id FROM spreads WHERE NOT listed GROUP BY poi_id
    HAVING min(south) < max(north) OR min(west) < max(east)
), visited AS MATERIALIZED (
    FROM spreads SEMI JOIN wide USING (poi_id) ANTI JOIN (FROM spreads WHERE listed) USING (poi_id) WHERE NOT listed
), piled AS (
    SELECT city FROM visited GROUP BY city HAVING 2 * count(DISTINCT (south, west)) <= count(DISTINCT poi_id)
), spans AS (
    SELECT poi_id, min(file) AS file, read_km_between(min(south), min(west), max(north), max(east)) AS km
    FROM visited
    GROUP BY poi_id, CASE WHEN NOT EXISTS (FROM piled WHERE piled.city = visited.city) THEN city END
)
SELECT count(*) OVER (), file, poi_id, km FROM spans WHERE km > $km ORDER BY km DESC, poi_id, file LIMIT 1;

-- name: places_lost_zeros
-- How many pairs of place ids are one number within $km, and one pair.
WITH numbers AS (
    SELECT poi_id, read_without_zeros(poi_id) AS number, south, west
    FROM spreads
    WHERE regexp_full_match(poi_id, '\d+(\.\d+)?')
), pairs AS (
    SELECT DISTINCT longer.poi_id AS longer, shorter.poi_id AS shorter
    FROM (FROM numbers WHERE poi_id <> number) AS longer JOIN numbers AS shorter USING (number)
    WHERE length(longer.poi_id) > length(shorter.poi_id)
        AND read_km_between(longer.south, longer.west, shorter.south, shorter.west) <= $km
)
SELECT count(*) OVER (), longer, shorter FROM pairs ORDER BY longer, shorter LIMIT 1;

-- name: users_lost_zeros
-- How many pairs of user ids are one number and never share a file; and the first rows of one pair.
WITH numbers AS (
    SELECT user_id, read_without_zeros(user_id) AS number, list(file) AS files, min((file, line)) AS first_row
    FROM (SELECT user_id, file, min(line) AS line FROM staged GROUP BY ALL)
    WHERE regexp_full_match(user_id, '\d+(\.\d+)?')
    GROUP BY user_id
)
SELECT count(*) OVER (), longer.first_row, shorter.first_row
FROM (FROM numbers WHERE user_id <> number) AS longer JOIN numbers AS shorter USING (number)
WHERE length(longer.user_id) > length(shorter.user_id) AND NOT list_has_any(longer.files, shorter.files)
ORDER BY longer.user_id, shorter.user_id
LIMIT 1;

-- name: doubtful_ids
-- For users and for places: an id that a spreadsheet rounded, one that stands for no value,
-- and one of a column that was all written as floats.
SELECT
    role,
    min(id) FILTER (contains(id, 'E+') AND regexp_full_match(id, '\d[.,]\d+E\+\d\d')),
    min(id) FILTER (id IN ('NULL', 'null', '\N', '#N/A', 'NA', 'N/A', 'NaN', 'nan', 'None', '<NA>')),
    CASE WHEN bool_and(ends_with(id, '.0') AND regexp_full_match(id, '\d+\.0')) THEN min(id) END
FROM (
    SELECT 'user_id' AS role, user_id AS id FROM events WHERE NOT listed
    UNION ALL
    SELECT 'poi_id', poi_id FROM events WHERE NOT listed
)
GROUP BY role
ORDER BY role;

-- name: first_row_of_user
SELECT file, line FROM events WHERE user_id = $user_id ORDER BY file, line LIMIT 1;
