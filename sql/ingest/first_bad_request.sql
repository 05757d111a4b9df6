SELECT file, line, request_id, problem, value FROM requests WHERE problem IS NOT NULL
UNION ALL
SELECT file, line, NULL, reason, value FROM rejected
ORDER BY file, line
LIMIT 1
