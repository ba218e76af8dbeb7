"""The names of the key columns, for `formats/result.py`."""

from ..key_columns import EPISODE, FRAME

__all__ = ["EPISODE", "FRAME"]
