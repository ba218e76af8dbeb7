"""Lookups and streams: other tables, whose columns a dataset reads as its own."""
