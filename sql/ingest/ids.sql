-- Words for no value, and ids that an export has spoiled or spelled in two ways.

-- name: survey
-- Each role's cells that are among the $words for no value, and its rounded ids (no word), each with the first row.
-- A spreadsheet shows 12 digits or more with an exponent.
SELECT role, if(is_word, cell, NULL) AS word, count(*), min((file, line))
FROM (
    SELECT file, line, role, cell, cell IN (SELECT unnest($words::VARCHAR[])) AS is_word
    FROM (
        SELECT file, line, 'user_id' AS role, user_id AS cell FROM staged
        UNION ALL SELECT file, line, 'poi_id', poi_id FROM staged
        UNION ALL SELECT file, line, 'city', city FROM staged
        UNION ALL SELECT file, line, 'category', category FROM staged
    )
)
WHERE is_word OR CASE
    WHEN contains(cell, '+') THEN ends_with(role, '_id') AND regexp_full_match(cell, '-?\d([.,]\d+)?[eE]\+0?(1[1-9]|[2-9]\d)')
END
GROUP BY role, word
ORDER BY role, count(*) DESC, word;

-- name: zero_is_odd
-- Whether all other ids are long, in each of the $roles in which 0 stands. Ids that count from 0 have short ones.
SELECT min(length(id)) >= 5
FROM (SELECT user_id AS id FROM staged WHERE 'user_id' IN $roles UNION ALL SELECT poi_id FROM staged WHERE 'poi_id' IN $roles)
WHERE id <> '0' AND id NOT IN $words;

-- name: known_words
-- The $words that are a saved model's ids or cities.
SELECT word FROM unnest($words::VARCHAR[]) AS _(word)
WHERE word IN (SELECT poi_id FROM known_places) OR word IN (SELECT city FROM known_places);

-- name: drop_none_ids
-- The word stays as the value, which tells these rows from those with an empty cell.
INSERT INTO rejected
SELECT
    file, line, if(user_id IN $words, 'no_user_id', 'no_poi_id'), user_id, poi_id, if(user_id IN $words, user_id, poi_id)
FROM staged
WHERE user_id IN $words OR poi_id IN $words;

-- name: delete_none_ids
DELETE FROM staged WHERE user_id IN $words OR poi_id IN $words;

-- name: clear_none_names
UPDATE staged SET city = if(city IN $words, NULL, city), category = if(category IN $words, NULL, category)
WHERE city IN $words OR category IN $words;

-- name: clear_none_details
UPDATE place_details SET city = NULL WHERE city IN $words;

-- name: cut_digits
-- A spreadsheet keeps 15 digits. The first row of a file whose longer ids, five at least, all go on in zeros.
SELECT role, min((file, line))
FROM (
    SELECT file, line, 'user_id' AS role, user_id AS id FROM staged
    UNION ALL SELECT file, line, 'poi_id', poi_id FROM staged
)
WHERE strlen(id) BETWEEN 16 AND 22 AND regexp_full_match(id, '[1-9]\d+')
GROUP BY role, file
HAVING bool_and(length(rtrim(id, '0')) <= 15) AND count(DISTINCT id) FILTER (length(rtrim(id, '0')) = 15) >= 5
ORDER BY ALL
LIMIT 1;

-- name: users_in_two_spellings
-- How many user ids are another one's spelling, and the first rows of one pair. 007 and 7 may be two users, unless
-- they share no file in a log of numbered users, or most of the ids that are spelled so have such a twin.
WITH users AS MATERIALIZED (
    SELECT
        user_id, read_plain_id(user_id) AS number, coalesce(number, lower(user_id)) AS plain,
        list(file) AS files, min((file, line)) AS first_row
    FROM (SELECT user_id, file, min(line) AS line FROM staged WHERE user_id IS NOT NULL GROUP BY ALL)
    GROUP BY user_id
), unusual AS (
    FROM users WHERE user_id <> plain
), pairs AS MATERIALIZED (
    SELECT
        plain, unusual.first_row, users.first_row AS other_row, users.number IS NOT NULL AS is_number,
        list_has_any(unusual.files, users.files) AS share_a_file
    FROM unusual JOIN users USING (plain)
    WHERE users.user_id = plain OR users.user_id < unusual.user_id
)
SELECT count(*) OVER (), first_row, other_row
FROM pairs
WHERE regexp_matches(plain, '^[0-9a-f]{24,}$|@')
    OR (is_number AND NOT share_a_file AND (SELECT count(number) >= 4 FROM users))
    OR (
        -- Short ids in which case matters have twins by chance, but those share files.
        SELECT count(DISTINCT plain) >= 3 AND 2 * count(*) >= (SELECT count(*) FROM unusual)
        FROM pairs
        WHERE is_number OR NOT share_a_file
    )
ORDER BY first_row, other_row
LIMIT 1;

-- name: askers_in_other_spellings
-- How many of the users in `asking` have visits only under another spelling, and the first such visit.
WITH users AS (
    SELECT user_id, min((file, line)) AS first_row FROM staged GROUP BY user_id
)
SELECT count(*), min(first_row)
FROM (SELECT DISTINCT user_id FROM asking ANTI JOIN users USING (user_id)) AS asker
JOIN (FROM users ANTI JOIN asking USING (user_id)) AS visitor ON read_plain_id(asker.user_id) = read_plain_id(visitor.user_id);

-- name: place_spellings
-- Each place id that gives way to another spelling within $km, or with no point to say otherwise. The place table's
-- spelling wins, then that of a model to adapt, then the longest.
-- Ids that differ only in case are one if they share no file, or the very same point.
CREATE TEMP TABLE place_spellings AS
WITH uses AS MATERIALIZED (
    SELECT *, coalesce(read_plain_id(poi_id), lower(poi_id)) AS plain
    FROM (
        SELECT poi_id, if(listed, 0, 2) AS standing, file, south, west FROM spreads
        UNION ALL
        SELECT poi_id, 1, -1, lat, lon FROM known_places WHERE $is_adapting
    )
), ids AS (
    SELECT
        plain, poi_id, (min(standing), -length(poi_id), poi_id) AS rank, min(standing) AS standing, list(file) AS files,
        min((south, west)) FILTER (south IS NOT NULL) AS point
    FROM uses SEMI JOIN (SELECT plain FROM uses GROUP BY plain HAVING min(poi_id) < max(poi_id)) USING (plain)
    GROUP BY plain, poi_id
)
SELECT old.poi_id AS old, arg_min(new.poi_id, new.rank) AS new
FROM ids AS old JOIN ids AS new USING (plain)
WHERE new.rank < old.rank AND old.standing > 0 AND old.files <> [-1]
    AND (read_plain_id(plain) IS NOT NULL OR NOT list_has_any(old.files, new.files) OR old.point = new.point)
    AND (old.point IS NULL OR new.point IS NULL OR read_km_between(old.point[1], old.point[2], new.point[1], new.point[2]) <= $km)
GROUP BY old.poi_id
-- An id that could be either of two listed places is neither.
HAVING count(*) FILTER (new.standing = 0) <= 1;

-- name: respell_places
UPDATE staged SET poi_id = new FROM place_spellings WHERE poi_id = old AND NOT listed;

UPDATE spreads SET poi_id = new FROM place_spellings WHERE poi_id = old AND NOT listed;

SELECT count(*) OVER (), old, new FROM place_spellings ORDER BY old LIMIT 1;
