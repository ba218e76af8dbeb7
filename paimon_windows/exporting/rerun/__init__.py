"""Shows episodes in Rerun."""
