-- Midnight UTC before the events that follow the first share $1, so that a small edit to one city seldom moves the cut.
-- A log of a few days is cut at the exact time.
WITH times AS (
    SELECT quantile_disc(time_us, $1) AS exact, min(time_us) AS first, 86400000000 AS day FROM events
)
SELECT CASE WHEN exact - first > 10 * day THEN exact - exact % day ELSE exact END FROM times
