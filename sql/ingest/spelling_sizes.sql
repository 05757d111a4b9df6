-- The rows and the median point of each of these city names.
SELECT city, count(*), median(lat) FILTER (point_problem IS NULL), median(lon) FILTER (point_problem IS NULL)
FROM staged
WHERE city IN (SELECT unnest($names::VARCHAR[]))
GROUP BY city
