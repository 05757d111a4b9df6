-- Rows of sequences, each with the first reason why it cannot be used, if there is one.
CREATE TABLE sequence_rows AS
SELECT
    file, line, user_id, time_us, cells, time_value,
    CASE
        WHEN user_id IS NULL THEN 'no_user_id'
        WHEN time_problem IS NOT NULL THEN time_problem
        WHEN row_number() OVER (PARTITION BY user_id, time_us, cells ORDER BY file, line) > 1 THEN 'duplicate'
    END AS problem
FROM timed JOIN sequence_cells USING (file, line)
