"""The object store, the Delta log, the Parquet writer and scans."""
