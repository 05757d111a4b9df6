-- Accounts for the rows that were dropped.

-- name: losses
-- A ragged row is never quoted, since it holds a user's id.
-- An id that is missing has a value only if it is a word for none.
SELECT
    file, reason, count(*), min(line), arg_min_null(if(reason = 'ragged_row', NULL, value), line),
    reason IN ('no_user_id', 'no_poi_id') AND value IS NOT NULL AS is_word
FROM rejected
GROUP BY file, reason, is_word
ORDER BY file, reason, is_word;

-- name: names_a_user
-- Whether a word of $value is a user's id, as in a row whose cells have shifted.
SELECT count(*) > 0
FROM (SELECT user_id FROM events UNION ALL SELECT user_id FROM rejected)
WHERE user_id = $value::VARCHAR OR list_contains(string_split($value::VARCHAR, ' '), user_id);

-- name: export
-- Users' text goes inside one JSON object, where a spreadsheet cannot take it for a formula.
SELECT
    ($files::VARCHAR[])[rejected.file + 1] AS file, line, reason,
    json_merge_patch('{}', json_object('user_id', user_id, 'poi_id', poi_id, 'value', value))::VARCHAR AS detail
FROM rejected
ORDER BY rejected.file, line;

-- name: cut_off_files
-- The files whose last row lacks its end. $last_lines has each file's last line, or null if it is not text.
SELECT file
FROM rejected
WHERE line = ($last_lines::BIGINT[])[file + 1] AND regexp_matches(reason, '^(ragged|no|unreadable)_')
    AND NOT (ends_with(reason, '_id') AND value IS NOT NULL)
ORDER BY file;
