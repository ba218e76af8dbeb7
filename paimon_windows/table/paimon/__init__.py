"""All that touches pypaimon. The rest of the library sees only the types that this package names."""
