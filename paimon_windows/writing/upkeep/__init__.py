"""What keeps a table quick and small: compaction, expiry, and its tags."""
