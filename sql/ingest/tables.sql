-- The tables and views of a user's DuckDB file: the name to show, the name quoted for SQL, and the columns.
SELECT
    CASE WHEN schema_name = 'main' THEN table_name ELSE schema_name || '.' || table_name END,
    '"' || replace(schema_name, '"', '""') || '"."' || replace(table_name, '"', '""') || '"',
    list(column_name ORDER BY column_index)
FROM duckdb_columns()
WHERE NOT internal
GROUP BY schema_name, table_name
ORDER BY 1
