-- The cities of each user who is out of all proportion to the others, in one city or in the whole log (no city).
-- The measure is the fifth heaviest user, so that a few bots cannot hide behind each other.
CREATE TABLE dominant_users AS
WITH sizes AS (
    SELECT
        city,
        user_id,
        sum(events) AS events,
        sum(events) / sum(places) AS visits_a_place,
        greatest((max(last_us) - min(first_us)) / 86400e6, 1) AS days
    FROM user_sizes
    GROUP BY GROUPING SETS ((city, user_id), (user_id))
), crowds AS (
    SELECT
        city,
        max(events, 5) AS heaviest,
        sum(events) - list_sum(list_transform(heaviest, lambda n: if(n > $outsized * heaviest[5], n, 0))) AS ordinary
    FROM sizes
    GROUP BY city
    HAVING count(*) > 5
), dominant AS (
    SELECT user_id
    FROM sizes JOIN crowds ON sizes.city IS NOT DISTINCT FROM crowds.city
    WHERE events >= $min_events AND CASE
        WHEN events <= $outsized * heaviest[5] THEN events > 2 * heaviest[5] AND events / days >= $burst_a_day
        WHEN events / days >= $tireless_a_day THEN true
        -- At a person's pace, one who goes everywhere lifts no place, and the heavy user of a tiny log is its data.
        ELSE (events > ordinary AND visits_a_place >= $visits_a_place OR events >= $flood)
            AND (SELECT ordinary FROM crowds WHERE city IS NULL) >= $min_rest
    END
)
SELECT city, user_id, events FROM user_sizes SEMI JOIN dominant USING (user_id)
