-- Another recommender's lists.

-- name: create_table
-- A lower `key` comes earlier in its list.
CREATE TABLE list_rows (file INTEGER, line BIGINT, request_id VARCHAR, poi_id VARCHAR, key DOUBLE);

-- name: stage
INSERT INTO list_rows
SELECT $file, line, read_text_of(request_id), read_text_of(poi_id), $sign * read_degrees_of(COLUMNS(lambda name: name = $key))
FROM batch;

-- name: first_fault
SELECT file, line FROM list_rows WHERE request_id IS NULL OR poi_id IS NULL OR coalesce(isnan(key), true)
UNION ALL
SELECT file, line FROM rejected
ORDER BY file, line
LIMIT 1;

-- name: ranks
-- Places that tie all get the last of their ranks.
SELECT request_id, poi_id, (count(*) OVER (PARTITION BY request_id ORDER BY min(key)))::DOUBLE AS rank
FROM list_rows
GROUP BY request_id, poi_id
ORDER BY request_id, poi_id;
