-- The value at fault in a repeated or a future visit is its time.
INSERT INTO rejected
SELECT
    file, line, reason, user_id, poi_id,
    CASE WHEN reason IN ('duplicate', 'future_time') THEN coalesce(value, make_timestamptz(time_us)::VARCHAR) ELSE value END
FROM lost
