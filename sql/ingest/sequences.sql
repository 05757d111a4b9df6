-- Staged rows become sequences.

-- name: create_table
-- The item, features and target of each staged row of a file of sequences.
CREATE TABLE sequence_cells (file INTEGER, line BIGINT, cells VARCHAR[]);

-- name: stage
INSERT INTO sequence_cells
SELECT $file, line, list_transform(
    list_value(UNPACK(COLUMNS('^cell_\d+$')::VARCHAR)), lambda cell: read_value_of(read_text_of(cell))
)
FROM batch;

-- name: judge
-- Rows of sequences, each with the first reason why it cannot be used, if there is one.
CREATE TABLE events AS
SELECT
    file, line, user_id, time_us, cells, time_value,
    CASE
        WHEN user_id IS NULL THEN 'no_user_id'
        WHEN time_problem IS NOT NULL THEN time_problem
        WHEN row_number() OVER (PARTITION BY user_id, time_us, cells ORDER BY file, line) > 1 THEN 'duplicate'
    END AS problem
FROM timed JOIN sequence_cells USING (file, line);

INSERT INTO rejected
SELECT file, line, problem, user_id, NULL, CASE WHEN user_id IS NOT NULL THEN time_value END
FROM events
WHERE problem IS NOT NULL;

-- name: ordered
-- A hash orders the rows of one moment, so neither the file's order nor the alphabet decides which is the target.
SELECT user_id, time_us, cells
FROM events
WHERE problem IS NULL
ORDER BY user_id, time_us, md5(concat_ws(' ', user_id, time_us, cells[1])), cells;
