-- Cells that should say whether a place is closed, and say neither.
SELECT file, count(*), min(line), arg_min(unread, line) FROM place_details WHERE unread IS NOT NULL GROUP BY file
