"""The table and the training job of `demo`."""
