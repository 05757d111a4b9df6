SELECT city, count(*) FROM events WHERE problem = 'future_time' GROUP BY city ORDER BY 2 DESC, 1
