-- One name for a city or a category that is spelled in several ways.

-- name: city_names
SELECT DISTINCT city FROM staged WHERE city IS NOT NULL;

-- name: city_changes
-- Each of the $spellings that gives way to another of the same plain name. One with no coordinates may be anywhere.
WITH uses AS (
    SELECT
        name, plain, is_known, greatest(count(city), 1) AS size,
        median(lat) FILTER (point_problem IS NULL) AS lat, median(lon) FILTER (point_problem IS NULL) AS lon
    FROM (SELECT unnest($spellings, recursive := true)) LEFT JOIN staged ON city = name
    GROUP BY name, plain, is_known
)
SELECT old.name, first(new.name ORDER BY new.is_known DESC, new.size DESC, new.name) AS kept
FROM uses AS old JOIN uses AS new USING (plain)
WHERE NOT old.is_known
    AND (old.lat IS NULL OR new.lat IS NULL OR read_km_between(old.lat, old.lon, new.lat, new.lon) <= $radius_km)
GROUP BY old.name
HAVING kept <> old.name;

-- name: rename_cities
UPDATE staged SET city = changes.new
FROM (SELECT unnest($old::VARCHAR[]) AS old, unnest($new::VARCHAR[]) AS new) AS changes
WHERE staged.city = changes.old;

-- name: reordered_categories
-- Categories that are the same members, between commas or bars, in another order, each with the spelling that stands for it.
SELECT category, min(category) OVER (PARTITION BY contains(category, '|'), list_sort(regexp_split_to_array(category, '\s*[,|]\s*'))) AS kept
FROM (SELECT DISTINCT category FROM staged WHERE contains(category, ',') OR contains(category, '|'))
QUALIFY category <> kept
ORDER BY category;

-- name: rename_categories
UPDATE staged SET category = changes.new
FROM (SELECT unnest($old::VARCHAR[]) AS old, unnest($new::VARCHAR[]) AS new) AS changes
WHERE staged.category = changes.old;
