SELECT
    count(*),
    count(DISTINCT user_id),
    (SELECT count(*) FROM (SELECT DISTINCT city, poi_id FROM events WHERE NOT listed)),
    min(time_us),
    max(time_us),
    (SELECT count(*) FROM events WHERE listed),
    (SELECT count(DISTINCT category) FROM events),
    coalesce(list(DISTINCT file) FILTER (zoneless), []),
    count(*) FILTER (lost_position),
    bool_and(time_us % 86400000000 = 0 OR (time_us // 1000000 + utc_offset) % 86400 = 0)
FROM events
WHERE NOT listed
