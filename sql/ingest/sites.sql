-- Each place once for every label and square that it is seen with, so that repeated visits weigh nothing.
CREATE TABLE sites AS
SELECT DISTINCT
    city, hash(poi_id) AS place, read_cell_of(lat, lon) AS cell,
    round(lat * 100) / 100 AS lat, round(lon * 100) / 100 AS lon
FROM events
