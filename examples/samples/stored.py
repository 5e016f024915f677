"""Archives, Parquet files and shards."""

SETS = {}
