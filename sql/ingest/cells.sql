-- Each square that holds a place, or else a user, and its centre.
SELECT DISTINCT read_cell_of(north, east) AS cell, round(north * 100) / 100 AS lat, round(east * 100) / 100 AS lon
FROM (SELECT coalesce(lat, user_lat) AS north, coalesce(lon, user_lon) AS east FROM staged)
WHERE cell IS NOT NULL
