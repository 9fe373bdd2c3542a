"""The recorder's DuckDB file. Only its own process, `service`, loads DuckDB."""
