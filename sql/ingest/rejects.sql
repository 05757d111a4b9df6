-- Users' text goes inside one JSON object, where a spreadsheet cannot take it for a formula.
SELECT
    ($files::VARCHAR[])[rejected.file + 1] AS file, line, reason,
    json_merge_patch('{}', json_object('user_id', user_id, 'poi_id', poi_id, 'value', value))::VARCHAR AS detail
FROM rejected
ORDER BY rejected.file, line
