CREATE TABLE listed_places AS SELECT city, poi_id, lat, lon, category FROM events WHERE listed
