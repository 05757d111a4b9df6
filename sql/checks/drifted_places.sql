-- By city, the visited places, those whose latest event lies over $km from their first, and one of these.
-- A degree is at most 112 km, which rules most places out before any event is sorted.
WITH visited AS MATERIALIZED (
    SELECT city, poi_id, (max(lat) - min(lat) + max(lon) - min(lon)) * 112 > $km AS varies
    FROM events
    GROUP BY city, poi_id
), ends AS (
    SELECT city, poi_id, min((time_us, lat, lon)) AS earliest, max((time_us, lat, lon)) AS latest
    FROM events SEMI JOIN (FROM visited ANTI JOIN listed_places USING (city, poi_id) WHERE varies) USING (city, poi_id)
    GROUP BY city, poi_id
), drifted AS (
    SELECT city, poi_id FROM ends WHERE read_km_between(earliest[2], earliest[3], latest[2], latest[3]) > $km
)
SELECT city, count(*), count(drifted.poi_id), min(drifted.poi_id)
FROM visited LEFT JOIN drifted USING (city, poi_id)
GROUP BY city
