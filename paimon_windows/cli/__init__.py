"""The `paimon-windows` command."""
