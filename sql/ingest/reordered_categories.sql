-- Categories that are the same comma-separated members in another order, each with the spelling that stands for it.
SELECT category, min(category) OVER (PARTITION BY list_sort(regexp_split_to_array(category, '\s*,\s*'))) AS kept
FROM (SELECT DISTINCT category FROM staged WHERE contains(category, ','))
QUALIFY category <> kept
ORDER BY category
