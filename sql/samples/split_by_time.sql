-- One cut in time. Before it, each user's earliest samples are support and the rest query.
WITH marked AS (
    SELECT *, time_us >= $cut_us AS held_out, earlier >= $min_history AS is_sample
    FROM histories
), counted AS (
    SELECT
        *,
        count(*) FILTER (is_sample AND NOT held_out) OVER (PARTITION BY user_id) AS samples,
        count(*) FILTER (is_sample) OVER (PARTITION BY user_id ORDER BY time_us) AS sample_number
    FROM marked
)
SELECT
    * EXCLUDE (is_sample, samples, sample_number),
    earlier AS history,
    is_sample AND NOT held_out AND sample_number <= samples * $support_share AS is_support,
    is_sample AND NOT held_out AND sample_number > samples * $support_share AS is_query,
    is_sample AND held_out AS is_test
FROM counted
ORDER BY user_id, time_us, poi_id
