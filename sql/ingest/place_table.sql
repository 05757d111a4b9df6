-- The place table's details, and what it and the events lend each other.

-- name: stage_details
-- A batch of the place table: each place's name, whether it is closed, and its successor.
INSERT INTO place_details
WITH cells AS (
    SELECT
        line, city, poi_id, name, nullif(read_text_of(merged_into), read_text_of(poi_id)) AS successor,
        CASE WHEN NOT read_is_blank(closed) THEN lower(read_text_of(closed)) END AS closed_cell,
        CASE WHEN NOT read_is_blank("open") THEN lower(read_text_of("open")) END AS open_cell,
        CASE WHEN NOT read_is_blank(status) THEN lower(read_text_of(status)) END AS status_cell
    FROM batch
), meanings AS (
    SELECT
        *,
        coalesce(
            read_yes_or_no(closed_cell),
            read_says_closed(closed_cell),
            try_cast(closed_cell AS DATE) <= current_date,
            CASE WHEN regexp_matches(closed_cell, '(19|20)\d\d|\d[./-]\d\d?[./-]\d\d|^\d{5}|\w{3}[ -]\d\d$') THEN true END
        ) AS by_closed,
        coalesce(NOT read_yes_or_no(open_cell), read_says_closed(open_cell)) AS by_open,
        read_says_closed(status_cell) AS by_status
    FROM cells
)
SELECT
    $file, line,
    read_name_of(read_text_of(coalesce($city::VARCHAR, city::VARCHAR))), read_text_of(poi_id),
    read_value_of(read_text_of(name)),
    -- An empty cell under `closed` or `date_closed` is how an open place is written.
    greatest(by_closed, by_open, by_status, CASE WHEN $has_closed AND closed_cell IS NULL THEN false END),
    coalesce(
        CASE WHEN by_closed IS NULL THEN closed_cell END,
        CASE WHEN by_open IS NULL THEN open_cell END,
        CASE WHEN by_status IS NULL THEN status_cell END
    ),
    if(successor IN $none_words, NULL, successor)
FROM meanings;

-- name: unread_closures
-- Cells that should say whether a place is closed, and say neither.
SELECT file, count(*), min(line), arg_min(unread, line) FROM place_details WHERE unread IS NOT NULL GROUP BY file;

-- name: merges
-- Each merged place with its successor, in the successor's own spelling. The city is null if no id is used twice.
WITH listed AS (
    SELECT *, if((SELECT count(DISTINCT (city, poi_id)) > count(DISTINCT poi_id) FROM place_details), city, NULL) AS scope
    FROM place_details
)
SELECT
    old.scope, old.poi_id,
    coalesce(first(new.poi_id ORDER BY new.poi_id <> old.merged_into, new.poi_id), old.merged_into), old.file, old.line
FROM listed AS old LEFT JOIN listed AS new
    ON coalesce(read_plain_id(old.merged_into), old.merged_into) = coalesce(read_plain_id(new.poi_id), new.poi_id)
    AND old.scope IS NOT DISTINCT FROM new.scope
WHERE old.merged_into IS NOT NULL AND old.poi_id IS NOT NULL
GROUP BY old.scope, old.poi_id, old.merged_into, old.file, old.line
ORDER BY old.file, old.line;

-- name: locate_merged
-- A merged place is closed. If it has no point, it takes that of its last successor in `merges`.
UPDATE place_details SET closed = true, merged_into = successor
FROM merges
WHERE place_details.file = merges.file AND place_details.line = merges.line;

CREATE TEMP TABLE successors AS
SELECT merges.*, new.city, new.category, new.lat, new.lon
FROM merges LEFT JOIN (FROM staged WHERE listed AND point_problem IS NULL) AS new
    ON new.poi_id = successor AND coalesce(scope = new.city, true)
QUALIFY row_number() OVER (PARTITION BY merges.file, merges.line ORDER BY new.lat, new.lon) = 1;

UPDATE staged SET lat = new.lat, lon = new.lon, point_problem = NULL, city = coalesce(staged.city, new.city)
FROM successors AS new
WHERE staged.file = new.file AND staged.line = new.line AND point_problem IS NOT NULL AND new.lat IS NOT NULL;

-- name: carry_visits
UPDATE staged SET
    poi_id = successor, city = if(staged.city = old_city, coalesce(new.city, old_city), staged.city),
    category = coalesce(new.category, staged.category),
    lat = coalesce(new.lat, staged.lat), lon = coalesce(new.lon, staged.lon),
    point_problem = if(new.lat IS NULL, point_problem, NULL)
FROM (SELECT successors.*, place_details.city AS old_city FROM successors JOIN place_details USING (file, line)) AS new
WHERE NOT listed AND staged.poi_id = new.poi_id AND (scope IS NULL OR scope = staged.city);

-- name: relabel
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

SELECT count(*) OVER (), poi_id, label, city FROM relabelled ORDER BY poi_id, label LIMIT 1;

-- name: lend
-- An event takes what it lacks from the place table, and a listed place with no city takes that of its events.
-- Ids need be unique only within a city, so an id alone is enough only where one city has it.
CREATE OR REPLACE TABLE staged AS
WITH places AS (
    SELECT
        poi_id, city, category, lat, lon,
        point_problem IS NULL AS located,
        count(*) OVER (PARTITION BY poi_id) > 1 AS shared,
        row_number() OVER (PARTITION BY poi_id ORDER BY city) = 1 AS stands_for_id
    FROM (
        SELECT poi_id, city, category, lat, lon, point_problem
        FROM staged
        WHERE listed
        QUALIFY row_number() OVER (PARTITION BY city, poi_id ORDER BY point_problem NULLS FIRST, lat, lon, category) = 1
    )
), matched AS (
    SELECT event AS event, place.*, event.city IS NULL AND place.shared AS ambiguous
    FROM (FROM staged WHERE NOT listed) AS event
    LEFT JOIN places AS place ON place.poi_id = event.poi_id AND CASE
        WHEN event.city IS NULL THEN place.stands_for_id
        ELSE coalesce(place.city = event.city, NOT place.shared)
    END
), lent AS (
    SELECT *, event.point_problem IS NOT NULL AND coalesce(located AND NOT ambiguous, false) AS lends_point FROM matched
), visited AS (
    SELECT poi_id, min(city) AS city FROM staged WHERE NOT listed AND city IS NOT NULL
    GROUP BY poi_id HAVING min(city) = max(city)
)
SELECT event.* REPLACE (
    coalesce(event.city, CASE WHEN NOT ambiguous THEN lent.city END) AS city,
    coalesce(event.category, CASE WHEN NOT ambiguous THEN lent.category END) AS category,
    CASE WHEN lends_point THEN lent.lat ELSE event.lat END AS lat,
    CASE WHEN lends_point THEN lent.lon ELSE event.lon END AS lon,
    CASE
        WHEN lends_point THEN NULL
        WHEN event.point_problem = 'no_coordinates' AND ambiguous THEN 'ambiguous_place'
        WHEN event.point_problem = 'no_coordinates' AND lent.poi_id IS NULL THEN 'unlisted_place'
        ELSE event.point_problem
    END AS point_problem
)
FROM lent
UNION ALL
SELECT staged.* REPLACE (coalesce(staged.city, visited.city) AS city)
FROM staged LEFT JOIN visited USING (poi_id)
WHERE listed AND list_contains($located_files::INTEGER[], file);

-- name: borrow_from_model
-- A place table that comes without events takes what it lacks from the model's places, `known_places`.
-- A row with no city is in the nearest city that has its id, or else in the nearest of the model's cities.
CREATE OR REPLACE TABLE staged AS
WITH centres AS (
    SELECT city, median(lat) AS lat, median(lon) AS lon FROM known_places GROUP BY city
), by_id AS (
    SELECT
        file, line, known.city, known.lat, known.lon,
        staged.point_problem IS NOT NULL AND count(*) OVER (PARTITION BY file, line) > 1 AS ambiguous
    FROM staged JOIN known_places AS known USING (poi_id)
    WHERE coalesce(
        staged.city = known.city, read_km_between(staged.lat, staged.lon, known.lat, known.lon) <= $radius_km
        OR staged.point_problem IS NOT NULL
    )
    QUALIFY row_number() OVER (
        PARTITION BY file, line ORDER BY read_km_between(staged.lat, staged.lon, known.lat, known.lon), known.city
    ) = 1
), by_distance AS (
    SELECT file, line, arg_min(centres.city, read_km_between(staged.lat, staged.lon, centres.lat, centres.lon)) AS city
    FROM staged JOIN centres ON read_km_between(staged.lat, staged.lon, centres.lat, centres.lon) <= $radius_km
    WHERE staged.city IS NULL AND staged.point_problem IS NULL
    GROUP BY file, line
)
SELECT staged.* REPLACE (
    coalesce(staged.city, by_id.city, by_distance.city) AS city,
    if(staged.point_problem = 'no_coordinates', by_id.lat, staged.lat) AS lat,
    if(staged.point_problem = 'no_coordinates', by_id.lon, staged.lon) AS lon,
    CASE
        WHEN staged.point_problem <> 'no_coordinates' OR staged.point_problem IS NULL THEN staged.point_problem
        WHEN ambiguous THEN 'ambiguous_place'
        WHEN by_id.city IS NULL THEN 'unknown_place'
    END AS point_problem
)
FROM staged LEFT JOIN by_id USING (file, line) LEFT JOIN by_distance USING (file, line);

-- name: listed_places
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
    SELECT located.* EXCLUDE (file, line), name, closed, merged_into, place_signals FROM located JOIN details USING (file, line)
    UNION ALL
    SELECT visited.*, name, closed, merged_into, place_signals
    FROM visited JOIN unlocated ON unlocated.poi_id = visited.poi_id
    -- A label that grouping has replaced rules no city out.
    WHERE unlocated.city IS NULL OR unlocated.city = visited.city OR unlocated.city NOT IN (SELECT city FROM mentions)
)
-- Of a place's repeated rows, one that says closed is believed.
SELECT
    city, poi_id, lat, lon, category, min(name) AS name, bool_or(closed) AS closed, min(merged_into) AS merged_into,
    min(place_signals) AS place_signals
FROM described
GROUP BY city, poi_id, lat, lon, category;

-- name: carry_known_merges
-- One step along the merges of a saved model's places, of which the place table says nothing now.
UPDATE staged SET poi_id = new.poi_id, lat = new.lat, lon = new.lon, category = new.category, point_problem = NULL
FROM (
    SELECT old.poi_id AS old_id, old.lat AS old_lat, old.lon AS old_lon, new.*
    FROM (FROM known_places ANTI JOIN place_details USING (poi_id)) AS old
    JOIN known_places AS new ON new.city = old.city AND new.poi_id = old.merged_into
) AS new
WHERE NOT listed AND staged.poi_id = old_id
    AND (staged.city = new.city OR read_km_between(staged.lat, staged.lon, old_lat, old_lon) <= 1 AND staged.lat IS NOT NULL);
