-- Each city's events by day in UTC. A time at midnight, in UTC or at the place, may be a date with no time.
SELECT
    city,
    time_us // 86400000000 AS day,
    count(*) AS events,
    count(*) FILTER (time_us % 86400000000 = 0 OR (time_us + utc_offset * 1000000::BIGINT) % 86400000000 = 0)
        AS midnights,
    max(time_us) AS last_us
FROM events
GROUP BY city, day
ORDER BY city, day
