"""Stores computed columns: their place in the schema, the rows that lack them, and the commit of new values."""
