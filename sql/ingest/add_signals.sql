CREATE OR REPLACE TABLE events AS FROM events LEFT JOIN staged_signals USING (file, line)
