"""A table's values by row, through the cache: blocks, BLOBs and videos."""
