-- Of the rows that share a key, the one with the least values stays, so the order of the rows does not matter.
-- Only rows whose key's hash repeats are sorted, which spares a large file the memory.
INSERT INTO rejected
WITH repeated AS (
    SELECT hash(city, user_id, poi_id, time_us) AS key FROM events GROUP BY key HAVING count(*) > 1
), ranked AS (
    SELECT *, row_number() OVER same AS rank, first(lat) OVER same AS kept_lat, first(lon) OVER same AS kept_lon
    FROM events SEMI JOIN repeated ON key = hash(city, user_id, poi_id, time_us)
    WINDOW same AS (
        PARTITION BY city, user_id, poi_id, time_us ORDER BY lat, lon, category, user_lat, user_lon, file, line
    )
)
SELECT
    file, line,
    CASE
        WHEN listed AND read_km_between(lat, lon, kept_lat, kept_lon) > 1 THEN 'conflicting_place'
        ELSE 'duplicate'
    END,
    user_id, poi_id,
    CASE WHEN listed THEN poi_id ELSE make_timestamptz(time_us)::VARCHAR END
FROM ranked
WHERE rank > 1;

DELETE FROM events USING rejected WHERE events.file = rejected.file AND events.line = rejected.line
