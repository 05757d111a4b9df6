-- The item, features and target of each staged row of a file of sequences.
CREATE TABLE sequence_cells (file INTEGER, line BIGINT, cells VARCHAR[])
