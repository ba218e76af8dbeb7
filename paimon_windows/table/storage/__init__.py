"""Where a table is kept: its address, its secrets, and what the disk or the store promises."""
