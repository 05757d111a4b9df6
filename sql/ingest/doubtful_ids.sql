-- For users and for places: an id that a spreadsheet rounded, one that stands for no value,
-- and one of a column that was all written as floats.
SELECT
    role,
    min(id) FILTER (contains(id, 'E+') AND regexp_full_match(id, '\d[.,]\d+E\+\d\d')),
    min(id) FILTER (id IN ('NULL', 'null', '\N', '#N/A', 'NA', 'N/A', 'NaN', 'nan', 'None', '<NA>')),
    CASE WHEN bool_and(ends_with(id, '.0') AND regexp_full_match(id, '\d+\.0')) THEN min(id) END
FROM (
    SELECT 'user_id' AS role, user_id AS id FROM events WHERE NOT listed
    UNION ALL
    SELECT 'poi_id', poi_id FROM events WHERE NOT listed
)
GROUP BY role
ORDER BY role
