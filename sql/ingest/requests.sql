SELECT request_id, city, user_id, time_us, utc_offset, user_lat, user_lon FROM requests ORDER BY file, line
