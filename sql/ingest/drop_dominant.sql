INSERT INTO rejected
SELECT file, line, 'dominant_user', user_id, poi_id, NULL FROM events SEMI JOIN dominant_users USING (user_id);

DELETE FROM events WHERE user_id IN (SELECT user_id FROM dominant_users)
