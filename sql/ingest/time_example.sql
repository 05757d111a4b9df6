SELECT file, line FROM staged WHERE time_text = $time_text ORDER BY file, line LIMIT 1
