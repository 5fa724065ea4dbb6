"""All that touches the bucket: the Delta log, Parquet files, and scans over them."""
