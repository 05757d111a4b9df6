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
SELECT count(*) OVER (), file, poi_id, km FROM spans WHERE km > $km ORDER BY km DESC, poi_id, file LIMIT 1
