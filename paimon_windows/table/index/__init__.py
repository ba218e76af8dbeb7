"""Finds a table's episodes, times and keys in its rows. The ordered scan and the datasets both go by these rules."""
