-- Whether any time is left to parse, and the zones that are named.
SELECT
    (SELECT count(time_text) > 0 FROM staged),
    (SELECT coalesce(list(zone), []) FROM (
        SELECT clock_zone AS zone FROM staged UNION SELECT stated_zone FROM staged
    ) WHERE zone IS NOT NULL)
