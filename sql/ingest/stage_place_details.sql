-- A batch of the place table: each place's name, and whether it is closed.
INSERT INTO place_details
WITH cells AS (
    SELECT
        line, city, poi_id, name,
        CASE WHEN NOT read_is_blank(closed) THEN lower(read_text_of(closed)) END AS closed_cell,
        CASE WHEN NOT read_is_blank("open") THEN lower(read_text_of("open")) END AS open_cell,
        CASE WHEN NOT read_is_blank(status) THEN lower(read_text_of(status)) END AS status_cell
    FROM batch
), meanings AS (
    SELECT
        *,
        coalesce(
            read_yes_or_no(closed_cell),
            read_says_closed(closed_cell),
            try_cast(closed_cell AS DATE) <= current_date,
            CASE WHEN regexp_matches(closed_cell, '(19|20)\d\d|\d[./-]\d\d?[./-]\d\d|^\d{5}|\w{3}[ -]\d\d$') THEN true END
        ) AS by_closed,
        coalesce(NOT read_yes_or_no(open_cell), read_says_closed(open_cell)) AS by_open,
        read_says_closed(status_cell) AS by_status
    FROM cells
)
SELECT
    $file, line,
    read_name_of(read_text_of(coalesce($city::VARCHAR, city::VARCHAR))), read_text_of(poi_id),
    read_name_of(read_text_of(name)),
    -- An empty cell under `closed` or `date_closed` is how an open place is written.
    greatest(by_closed, by_open, by_status, CASE WHEN $has_closed AND closed_cell IS NULL THEN false END),
    coalesce(
        CASE WHEN by_closed IS NULL THEN closed_cell END,
        CASE WHEN by_open IS NULL THEN open_cell END,
        CASE WHEN by_status IS NULL THEN status_cell END
    )
FROM meanings
