-- Whether a cell that should hold a number or a time holds no value.
CREATE TEMP MACRO read_is_blank(cell) AS
coalesce(regexp_full_match(cell::VARCHAR, '(?i)\s*(nan|nat|na|#?n/a|<na>|null|none|\\n|-)?\s*'), true)
