"""The outbox: ended episodes wait on the robot's own disk, and go from there into their table exactly once."""
