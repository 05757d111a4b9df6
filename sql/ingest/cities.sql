-- Every row of `events` gets a city.

-- name: survey
-- The rows with no city, whether there are several labels, and whether a model has all of them.
SELECT
    count(*) - count(city),
    coalesce(min(city) < max(city), false),
    NOT EXISTS (FROM (SELECT DISTINCT city FROM events) ANTI JOIN known_places USING (city))
FROM events;

-- name: sites
-- Each place once for every label and square that it is seen with, so that repeated visits weigh nothing.
CREATE TABLE sites AS
SELECT DISTINCT
    city, hash(poi_id) AS place, read_cell_of(lat, lon) AS cell,
    round(lat * 100) / 100 AS lat, round(lon * 100) / 100 AS lon
FROM events;

-- name: labels
SELECT
    city, count(*) AS places, quantile_disc(lat, 0.5) AS lat, quantile_disc(lon, 0.5) AS lon,
    city IN (SELECT city FROM known_places) AS is_known
FROM sites
WHERE city IS NOT NULL
GROUP BY city
ORDER BY places DESC, city;

-- name: shared_ids
-- The share of place ids that are used under more than one label within the same square of one degree.
SELECT avg(shared::INTEGER)
FROM (SELECT min(city) < max(city) AS shared FROM sites WHERE city IS NOT NULL GROUP BY place, floor(lat), floor(lon));

-- name: were_grouped
-- A city of the model that holds the places of two labels, of which the model lacks one.
SELECT known.city
FROM sites JOIN known_places AS known ON place = hash(poi_id::VARCHAR) AND cell = read_cell_of(known.lat, known.lon)
GROUP BY known.city
HAVING min(sites.city) < max(sites.city) AND bool_or(sites.city NOT IN (SELECT city FROM known_places))
LIMIT 1;

-- name: scattered_label
-- The largest label that has over a tenth of its places far from its centre, as when two towns share a name.
SELECT city
FROM sites JOIN (
    SELECT city, quantile_disc(lat, 0.5) AS north, quantile_disc(lon, 0.5) AS east FROM sites GROUP BY city
) USING (city)
GROUP BY city
HAVING 10 * count(*) FILTER (read_km_between(lat, lon, north, east) > $km) > count(*)
ORDER BY count(*) DESC, city
LIMIT 1;

-- name: open_squares
-- The squares that need a city.
SELECT cell, any_value(lat) AS lat, any_value(lon) AS lon, count(*) AS places
FROM sites
WHERE $regroup OR city IS NULL
GROUP BY cell
ORDER BY cell;

-- name: known_squares
-- The squares that hold a model's places, each with the city that has most of them there. The largest city is first.
WITH squares AS (
    SELECT city, round(lat * 100) / 100 AS lat, round(lon * 100) / 100 AS lon, count(*) AS places
    FROM known_places
    GROUP BY ALL
), owned AS (
    SELECT *, sum(places) OVER (PARTITION BY city) AS size
    FROM squares
    QUALIFY row_number() OVER (PARTITION BY lat, lon ORDER BY places DESC, city) = 1
)
SELECT city, lat, lon, dense_rank() OVER (ORDER BY size DESC, city) - 1 AS number FROM owned ORDER BY number, lat, lon;

-- name: area_labels
-- The label that most of an area's labelled places have, where there is one.
SELECT area, city
FROM sites JOIN cell_areas USING (cell)
WHERE city IS NOT NULL
GROUP BY area, city
QUALIFY 2 * count(*) > sum(count(*)) OVER (PARTITION BY area);

-- name: assign
CREATE OR REPLACE TABLE events AS
SELECT events.* REPLACE (CASE WHEN $regroup OR events.city IS NULL THEN cell_cities.city ELSE events.city END AS city)
FROM events LEFT JOIN cell_cities ON cell_cities.cell = read_cell_of(events.lat, events.lon);
