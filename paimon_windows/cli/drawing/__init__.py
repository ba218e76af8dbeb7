"""Draws the picture that `preview` writes."""
