"""Other formats, into a table and out of it. The files here are what all importers share."""
