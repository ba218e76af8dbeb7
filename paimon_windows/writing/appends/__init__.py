"""Stages episodes in the files of a table, and appends them."""
