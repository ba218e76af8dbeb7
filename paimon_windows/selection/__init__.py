"""What a dataset's arguments select: its tables, their rows, and what an epoch holds."""
