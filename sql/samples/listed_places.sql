SELECT poi_id, lat, lon, category, name, closed FROM listed_places WHERE city = $city ORDER BY poi_id
