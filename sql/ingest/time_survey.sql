-- Whether any time is left to parse, and the zones that are named.
SELECT
    (SELECT count(time_text) > 0 FROM staged),
    (SELECT coalesce(list(DISTINCT clock_zone), []) FROM staged WHERE clock_zone IS NOT NULL)
