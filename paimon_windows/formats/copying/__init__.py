"""`copy_episodes`: a selection of one table as the input of an import into another, or into the same."""
