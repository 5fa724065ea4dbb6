"""Building, merging and reading the table that `tables/attribute_index.py` declares."""
