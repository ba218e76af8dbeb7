"""Which rows a dataset selects, in which order, and what an epoch holds of them."""
