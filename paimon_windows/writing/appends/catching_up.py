"""Until the edits go through `commit`."""

from ..commits.open_table import OpenTable


def catch_up(frames: OpenTable) -> None:
    return
