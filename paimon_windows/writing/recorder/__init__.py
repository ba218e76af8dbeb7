"""`EpisodeWriter`, which records episodes a frame at a time."""
