-- How many pairs of user ids are one number and never share a file; and one pair.
WITH numbers AS (
    SELECT user_id, read_without_zeros(user_id) AS number, list(file) AS files
    FROM (SELECT DISTINCT user_id, file FROM staged)
    WHERE regexp_full_match(user_id, '\d+(\.\d+)?')
    GROUP BY user_id
)
SELECT count(*) OVER (), longer.user_id, shorter.user_id
FROM (FROM numbers WHERE user_id <> number) AS longer JOIN numbers AS shorter USING (number)
WHERE length(longer.user_id) > length(shorter.user_id) AND NOT list_has_any(longer.files, shorter.files)
ORDER BY longer.user_id, shorter.user_id
LIMIT 1
