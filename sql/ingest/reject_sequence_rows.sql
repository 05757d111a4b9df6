INSERT INTO rejected
SELECT file, line, problem, user_id, NULL, CASE WHEN user_id IS NOT NULL THEN time_value END
FROM sequence_rows
WHERE problem IS NOT NULL
