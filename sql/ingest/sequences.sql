-- A hash orders the rows of one moment, so neither the file's order nor the alphabet decides which is the target.
SELECT user_id, time_us, cells
FROM sequence_rows
WHERE problem IS NULL
ORDER BY user_id, time_us, md5(concat_ws(' ', user_id, time_us, cells[1])), cells
