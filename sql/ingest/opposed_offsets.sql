-- How many times state the opposite of the offset at their place, and the first of them.
SELECT count(*) OVER (), file, line, clock_zone, place_zone, zoneless
FROM timed
WHERE CASE
    WHEN clock_zone_seconds <> 0 AND plausible THEN clock_zone_seconds = -read_zone_offset(place_zone, read_us)
END
ORDER BY file, line
LIMIT 1
