-- A coordinate, also with a decimal comma, a typeset minus or a degree sign.
CREATE TEMP MACRO read_degrees_of(cell) AS coalesce(
    try_cast(cell AS DOUBLE),
    try_cast(translate(cell::VARCHAR, ',−°' || chr(160), '.-') AS DOUBLE)
)
