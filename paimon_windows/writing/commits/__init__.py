"""Makes one change a version of a table, exactly once."""
