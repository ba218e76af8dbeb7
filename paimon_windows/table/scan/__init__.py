"""The one ordered scan: the episodes of a selection, as Arrow with its nulls, without torch."""
