UPDATE events SET problem = 'future_time', value = make_timestamptz(time_us)::VARCHAR
WHERE time_us > $latest_us AND NOT listed
