-- Put each request at the centre of its city, or of the model's only city, so that its local time has a zone.
UPDATE staged SET lat = centres.lat, lon = centres.lon
FROM (
    SELECT city, median(lat) AS lat, median(lon) AS lon, count(*) OVER () AS cities FROM known_places GROUP BY city
) AS centres
WHERE coalesce(staged.city = centres.city, centres.cities = 1)
