SELECT city, count(*), max(events) FROM (SELECT city, count(*) AS events FROM events GROUP BY city, user_id) GROUP BY city
