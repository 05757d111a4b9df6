-- The users who were dropped, and each city's heaviest of the others if they have a large share of it.
WITH heavy AS (
    SELECT user_id, city, events, true AS dropped FROM dominant_users
    UNION ALL
    SELECT first(user_id ORDER BY events DESC, user_id), city, max(events), false
    FROM (
        SELECT *, sum(events) OVER (PARTITION BY city) AS total FROM user_sizes ANTI JOIN dominant_users USING (user_id)
    )
    WHERE events >= $min_events AND events >= $min_share * total
    GROUP BY city
), first_rows AS (
    SELECT user_id, unnest(min({'file': file, 'line': line}))
    FROM (SELECT user_id, file, line FROM events UNION ALL SELECT user_id, file, line FROM rejected)
    SEMI JOIN heavy USING (user_id)
    GROUP BY user_id
)
FROM heavy JOIN first_rows USING (user_id) ORDER BY events DESC, city, user_id
