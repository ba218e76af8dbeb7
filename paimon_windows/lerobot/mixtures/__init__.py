"""Several tables in one run. The first lends the mixture its features' names, and the order of its joints."""
