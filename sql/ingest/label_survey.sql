SELECT count(*) - count(city), coalesce(min(city) < max(city), false) FROM events
