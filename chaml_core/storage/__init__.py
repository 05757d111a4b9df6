"""The cache, atomic files, tensor files, manifests and DuckDB connections."""
