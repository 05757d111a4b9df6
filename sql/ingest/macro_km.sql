-- Great-circle distance, by the haversine formula.
CREATE TEMP MACRO read_km_between(lat1, lon1, lat2, lon2) AS 12742 * asin(least(1, sqrt(
    sin(radians(lat2 - lat1) / 2) ^ 2 + cos(radians(lat1)) * cos(radians(lat2)) * sin(radians(lon2 - lon1) / 2) ^ 2
)))
