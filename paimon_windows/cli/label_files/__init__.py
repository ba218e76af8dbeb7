"""The labels that `paimon-windows label` is given, in a file or as NAME=VALUE, and the sheet that `episodes` saves."""
