-- The value at fault in a repeated visit is its time.
INSERT INTO rejected
SELECT
    file, line, reason, user_id, poi_id,
    CASE WHEN reason = 'duplicate' THEN coalesce(value, make_timestamptz(time_us)::VARCHAR) ELSE value END
FROM lost
