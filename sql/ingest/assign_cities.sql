CREATE OR REPLACE TABLE events AS
SELECT events.* REPLACE (CASE WHEN $regroup OR events.city IS NULL THEN cell_cities.city ELSE events.city END AS city)
FROM events LEFT JOIN cell_cities ON cell_cities.cell = read_cell_of(events.lat, events.lon)
