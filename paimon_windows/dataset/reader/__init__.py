"""From the numbers of windows to a batch, for one dataset or a mixture."""
