-- The files whose last row lacks its end. $last_lines has each file's last line, or null if it is not text.
SELECT file
FROM rejected
WHERE line = ($last_lines::BIGINT[])[file + 1] AND regexp_matches(reason, '^(ragged|no|unreadable)_')
ORDER BY file
