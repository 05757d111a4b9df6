-- How many pairs of place ids are one number within $km, and one pair.
WITH numbers AS (
    SELECT poi_id, read_without_zeros(poi_id) AS number, south, west
    FROM spreads
    WHERE regexp_full_match(poi_id, '\d+(\.\d+)?')
), pairs AS (
    SELECT DISTINCT longer.poi_id AS longer, shorter.poi_id AS shorter
    FROM (FROM numbers WHERE poi_id <> number) AS longer JOIN numbers AS shorter USING (number)
    WHERE length(longer.poi_id) > length(shorter.poi_id)
        AND read_km_between(longer.south, longer.west, shorter.south, shorter.west) <= $km
)
SELECT count(*) OVER (), longer, shorter FROM pairs ORDER BY longer, shorter LIMIT 1
