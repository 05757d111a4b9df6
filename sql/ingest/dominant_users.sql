-- The cities of each user who is out of all proportion to the others, in one city or in the whole log (no city).
-- The measure is the fifth heaviest user, so that a few bots cannot hide behind each other.
CREATE TABLE dominant_users AS
WITH sizes AS (
    SELECT city, user_id, sum(events) AS events, greatest((max(last_us) - min(first_us)) / 86400e6, 1) AS days
    FROM user_sizes
    GROUP BY GROUPING SETS ((city, user_id), (user_id))
), crowds AS (
    SELECT city, sum(events) AS total, max(events, 5) AS heaviest FROM sizes GROUP BY city HAVING count(*) > 5
), compared AS (
    SELECT
        user_id, events, days,
        events / heaviest[5] AS times_fifth,
        total - list_sum(list_transform(heaviest, lambda n: if(n > $times_fifth * heaviest[5], n, 0))) AS ordinary
    FROM sizes JOIN crowds ON sizes.city IS NOT DISTINCT FROM crowds.city
    WHERE events >= $min_events
)
SELECT city, user_id, events
FROM user_sizes
WHERE user_id IN (
    SELECT user_id
    FROM compared
    WHERE times_fifth > $times_fifth AND (events > ordinary OR events >= $flood_events)
        OR times_fifth > $burst_times_fifth AND events / days >= $burst_events_a_day
)
