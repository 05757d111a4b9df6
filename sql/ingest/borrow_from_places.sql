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
WHERE listed AND list_contains($located_files::INTEGER[], file)
