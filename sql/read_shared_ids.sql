-- The share of place ids that are used under more than one label, on more than one spot.
SELECT avg(shared::INTEGER)
FROM (SELECT min(city) < max(city) AND min(cell) < max(cell) AS shared FROM sites WHERE city IS NOT NULL GROUP BY place)
