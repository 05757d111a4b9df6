-- As in data/place_table.py, a place lies where the place table says, or else where its first event does.
-- Only the events of places that have several points are sorted.
WITH visited AS MATERIALIZED (
    SELECT city, poi_id, min(lat) AS lat, min(lon) AS lon, min(lat) < max(lat) OR min(lon) < max(lon) AS varies
    FROM events ANTI JOIN listed_places USING (city, poi_id)
    GROUP BY city, poi_id
), earliest AS (
    SELECT city, poi_id, min((time_us, user_id, lat, lon)) AS event
    FROM events SEMI JOIN (FROM visited WHERE varies) USING (city, poi_id)
    GROUP BY city, poi_id
)
SELECT city, poi_id, lat, lon FROM listed_places
UNION ALL
SELECT city, poi_id, lat, lon FROM visited WHERE NOT varies
UNION ALL
SELECT city, poi_id, event[3], event[4] FROM earliest
ORDER BY ALL
