-- The share of place ids that are used under more than one label within the same square of one degree.
SELECT avg(shared::INTEGER)
FROM (SELECT min(city) < max(city) AS shared FROM sites WHERE city IS NOT NULL GROUP BY place, floor(lat), floor(lon))
