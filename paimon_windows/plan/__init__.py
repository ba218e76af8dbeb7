"""Which windows exist, and who reads which when. NumPy arithmetic only: no I/O and no torch."""
