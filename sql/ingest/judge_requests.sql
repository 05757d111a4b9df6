-- A zone column that says UTC describes the times and not the city, so it gives no offset.
CREATE TABLE requests AS
SELECT
    request_id, city, user_id, time_us,
    nullif(
        coalesce(zone.seconds, (epoch_us(timezone(zone.name, make_timestamptz(time_us))) - time_us) // 1000000), 0
    )::INTEGER AS utc_offset,
    user_lat, user_lon, file, line,
    CASE
        WHEN request_id IS NULL THEN 'no_request_id'
        WHEN user_id IS NULL THEN 'no_user_id'
        WHEN row_number() OVER (PARTITION BY request_id ORDER BY file, line) > 1 THEN 'duplicate'
        ELSE coalesce(position_problem, time_problem)
    END AS problem,
    CASE WHEN problem = time_problem THEN time_value END AS value
FROM timed LEFT JOIN zone_texts AS zone ON zone.text = timed.stated_zone
