INSERT INTO rejected SELECT $file, line, 'ragged_row', NULL, NULL, text FROM ragged
