-- Staged rows become requests.

-- name: create_table
CREATE TABLE request_cells (file INTEGER, line BIGINT, request_id VARCHAR, zone VARCHAR);

-- name: stage
INSERT INTO request_cells SELECT $file, line, read_text_of(request_id), read_text_of(timezone) FROM batch;

-- name: locate
-- A local time is that of the request's city, or of the model's only city, or else of its position.
UPDATE staged SET lat = centres.lat, lon = centres.lon FROM centres WHERE centres.city = coalesce(staged.city, $only_city);

-- name: judge
-- In the order given, each with the first reason why it cannot be answered, if there is one.
SELECT
    file, line, request_id, city, user_id, time_us, user_lat, user_lon, zone, place_zone, zoneless, event_signals,
    read_zone_offset(place_zone, time_us) AS local_offset,
    CASE
        WHEN request_id IS NULL THEN 'no_request_id'
        WHEN user_id IS NULL THEN 'no_user_id'
        WHEN row_number() OVER (PARTITION BY request_id ORDER BY file, line) > 1 THEN 'repeated_request_id'
        ELSE coalesce(replace(position_problem, 'coordinates', 'position'), time_problem)
    END AS problem,
    if(problem = time_problem AND time_value <> user_id, time_value, NULL) AS value
FROM timed JOIN request_cells USING (file, line) LEFT JOIN staged_signals USING (file, line)
UNION ALL BY NAME
SELECT file, line, reason AS problem FROM rejected
ORDER BY file, line;
