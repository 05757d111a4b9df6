SELECT event_signals FROM decoded JOIN staged_signals USING (file, line) ORDER BY "row"
