"""Opens Paimon tables, resolves versions and streams splits. Only this package imports pypaimon, and lazily."""
