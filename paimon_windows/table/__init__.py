"""Opens Paimon tables, resolves versions and streams splits. pypaimon is imported lazily."""
