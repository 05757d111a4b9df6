-- Why a pair of coordinates cannot be used, or null if it can. The cells are looked at only when the numbers fail.
CREATE TEMP MACRO read_point_problem(lat, lon, lat_cell, lon_cell) AS
CASE
    WHEN lat = 0 AND lon = 0 THEN 'zero_coordinates'
    WHEN abs(lat) <= 90 AND abs(lon) <= 180 THEN NULL
    WHEN read_is_blank(lat_cell) OR read_is_blank(lon_cell) THEN 'no_coordinates'
    WHEN lat IS NULL OR lon IS NULL THEN 'unreadable_coordinates'
    ELSE 'impossible_coordinates'
END
