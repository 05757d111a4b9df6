-- A cell as text, without the spaces and padding around it. Null if nothing is left.
CREATE TEMP MACRO read_text_of(cell) AS nullif(
    CASE
        WHEN regexp_matches(cell::VARCHAR, '^[!-~](?:.*[!-~])?$') THEN cell::VARCHAR
        ELSE regexp_replace(cell::VARCHAR, '^[\s\p{Z}\x00\x{200B}\x{FEFF}]+|[\s\p{Z}\x00\x{200B}\x{FEFF}]+$', '', 'g')
    END,
    ''
)
