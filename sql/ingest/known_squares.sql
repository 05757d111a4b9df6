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
SELECT city, lat, lon, dense_rank() OVER (ORDER BY size DESC, city) - 1 AS number FROM owned ORDER BY number, lat, lon
