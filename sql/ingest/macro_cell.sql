-- The square of a hundredth of a degree, about a kilometre, that holds a point. Zones and areas are found by square.
CREATE TEMP MACRO read_cell_of(lat, lon) AS
CASE WHEN abs(lat) <= 90 AND abs(lon) <= 180 THEN round(lat * 100)::BIGINT * 100000 + round(lon * 100)::BIGINT END
