"""The Parquet lake, its journal and its DuckDB views."""
