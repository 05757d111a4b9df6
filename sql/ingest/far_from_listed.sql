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
SELECT count(*) OVER (), file, line, poi_id, km FROM far ORDER BY km DESC, file, line LIMIT 1
