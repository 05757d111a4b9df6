SELECT file, reason, count(*), min(line), arg_min_null(value, line) FROM rejected GROUP BY ALL ORDER BY ALL
