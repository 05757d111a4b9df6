-- Each id is digested once. The rows are rejected without it, and without the places that the user went to.
UPDATE events SET problem = 'forgotten_user', user_id = NULL, poi_id = NULL, value = NULL
WHERE user_id IN (
    SELECT user_id
    FROM (SELECT user_id FROM events GROUP BY user_id)
    WHERE sha256($salt || user_id) IN (SELECT unnest($digests::VARCHAR[]))
)
