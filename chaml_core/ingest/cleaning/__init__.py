"""The rules that turn staged rows into typed tables. Each module runs the statements of its file in sql/ingest."""
