INSERT INTO sequence_cells
SELECT $file, line, list_transform(
    list_value(UNPACK(COLUMNS('^cell_\d+$')::VARCHAR)), lambda cell: read_name_of(read_text_of(cell))
)
FROM batch
