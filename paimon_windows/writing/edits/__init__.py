"""Changes to episodes that a table has: labels and deletions."""
