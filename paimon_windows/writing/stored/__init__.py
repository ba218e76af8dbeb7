"""Reads a table's episodes back into the form in which staging takes them, for copies and for digests."""
