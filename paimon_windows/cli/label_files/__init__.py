"""Reads the labels that `paimon-windows label` is given: a CSV or Parquet file, or NAME=VALUE."""
