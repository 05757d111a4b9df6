-- The staged rows of a history as typed columns, before any zone is applied.
SELECT
    file, line, listed, user_id, poi_id, city, category,
    coalesce(read_us, 0) AS clock_us,
    CASE WHEN zoneless AND plausible THEN coalesce(clock_zone, 'UTC') END AS zone,
    clock_problem, clock_value,
    lat, lon, point_problem, point_text, user_lat, user_lon, position_problem
FROM timed
