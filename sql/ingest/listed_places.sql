-- The place table's rows with their details. A row with no usable coordinates still describes a place that
-- was visited, or that is among a saved model's `known_places`.
CREATE TABLE listed_places AS
WITH located AS (
    SELECT city, poi_id, lat, lon, category, file, line FROM events WHERE listed
), details AS (
    FROM place_details LEFT JOIN staged_signals USING (file, line)
), unlocated AS (
    FROM details ANTI JOIN (FROM located) USING (file, line)
    WHERE name IS NOT NULL OR closed IS NOT NULL OR list_count(place_signals) > 0
), mentions AS (
    SELECT city, poi_id, lat, lon, category, listed, time_us, user_id FROM events WHERE $has_place_table
    UNION ALL BY NAME
    SELECT city, poi_id, lat, lon, category FROM known_places
), visited AS (
    SELECT city, poi_id, lat, lon, category
    FROM mentions SEMI JOIN unlocated USING (poi_id)
    QUALIFY row_number() OVER (PARTITION BY city, poi_id ORDER BY listed DESC NULLS LAST, time_us, user_id) = 1
), described AS (
    SELECT located.* EXCLUDE (file, line), name, closed, place_signals FROM located JOIN details USING (file, line)
    UNION ALL
    SELECT visited.*, name, closed, place_signals
    FROM visited JOIN unlocated ON unlocated.poi_id = visited.poi_id
    -- A label that grouping has replaced rules no city out.
    WHERE unlocated.city IS NULL OR unlocated.city = visited.city OR unlocated.city NOT IN (SELECT city FROM mentions)
)
-- Of a place's repeated rows, one that says closed is believed.
SELECT city, poi_id, lat, lon, category, min(name) AS name, bool_or(closed) AS closed, min(place_signals) AS place_signals
FROM described
GROUP BY city, poi_id, lat, lon, category
