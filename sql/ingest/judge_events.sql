-- Events and listed places, each with the first reason why it cannot be used, if there is one.
CREATE TABLE events AS
WITH judged AS (
    SELECT *, CASE
        WHEN user_id IS NULL AND NOT listed THEN 'no_user_id'
        WHEN poi_id IS NULL THEN 'no_poi_id'
        WHEN listed THEN point_problem
        -- A local time has no zone without a place, and then the place is at fault.
        WHEN time_problem = 'unreadable_zone' THEN coalesce(point_problem, time_problem)
        ELSE coalesce(time_problem, point_problem)
    END AS problem
    FROM timed
)
SELECT
    city, user_id, poi_id, time_us,
    read_zone_offset(place_zone, time_us)::INTEGER AS utc_offset,
    lat, lon, category, user_lat, user_lon,
    file, line, listed, zoneless, position_problem IS NOT NULL AS lost_position, problem,
    CASE
        WHEN problem = time_problem THEN time_value
        WHEN ends_with(problem, '_place') THEN poi_id
        WHEN problem = point_problem THEN point_text
    END AS value
FROM judged
