-- A date that can only be day first, one that can only be month first, and one that could be either.
-- With dots the day comes first wherever they are the custom, so such a date needs no proof.
SELECT
    min(time_text) FILTER (either_way AND clock_us IS NOT NULL AND month_first_us IS NULL),
    min(time_text) FILTER (either_way AND clock_us IS NULL AND month_first_us IS NOT NULL),
    min(time_text) FILTER (either_way AND clock_us <> month_first_us AND NOT dotted),
    bool_or(is_serial)
FROM spelled_times
