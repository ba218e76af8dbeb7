"""Turns stored values into arrays: numbers, raw arrays, images and video frames. No I/O of its own."""
