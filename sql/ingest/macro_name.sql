-- A city or a category from cleaned text. Spellings that look the same become the same, and the marks that
-- databases and spreadsheets write for no value become null. NA and Nan could be names, so they stay.
CREATE TEMP MACRO read_name_of(text) AS
CASE WHEN text NOT IN ('NULL', '\N', '#N/A') THEN nfc_normalize(replace(text, chr(160), ' ')) END
