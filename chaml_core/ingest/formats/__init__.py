"""Opens each kind of input as an `InputTable`: column names, and rows in Arrow batches."""
