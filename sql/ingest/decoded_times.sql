-- What the time parser made of each staged row, before any zone is applied.
SELECT coalesce(read_us, 0), coalesce(zoneless, false), clock_problem, clock_value FROM timed ORDER BY file, line
