INSERT INTO rejected SELECT file, line, problem, user_id, poi_id, value FROM events WHERE problem IS NOT NULL;

DELETE FROM events WHERE problem IS NOT NULL
