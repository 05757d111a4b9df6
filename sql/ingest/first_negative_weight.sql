SELECT file, line FROM staged_signals WHERE event_signals[-1].number < 0 ORDER BY file, line LIMIT 1
