-- The paper's split (section 4.1.1): a user's last records give the samples, the first of them support.
-- The rest are held out of everything that is fitted. In a base city the meta loop asks them as queries.
WITH users AS (
    SELECT
        user_id,
        greatest(count(*) - $last_records, 0) AS skipped,
        max(earlier) - skipped >= $min_history + $support AS eligible
    FROM histories
    GROUP BY user_id
), chosen AS (
    SELECT *, eligible AND row_number() OVER (ORDER BY eligible DESC, md5(user_id), user_id) <= $max_users AS kept
    FROM users
), marked AS (
    SELECT histories.*, kept, greatest(earlier - skipped, 0) AS history
    FROM histories JOIN chosen USING (user_id)
)
SELECT
    * EXCLUDE (kept),
    NOT kept OR history >= $min_history + $support AS held_out,
    kept AND history >= $min_history AND history < $min_history + $support AS is_support,
    kept AND history >= $min_history + $support AND $is_base AS is_query,
    kept AND history >= $min_history + $support AND NOT $is_base AS is_test
FROM marked
ORDER BY user_id, time_us, poi_id
