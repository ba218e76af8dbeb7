"""Video files: what the importer must know of one, and a recording with an episode for each."""
