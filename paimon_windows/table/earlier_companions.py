"""The tags by which an earlier version of the frames still finds what `compact` has since removed from a companion.

Before it removes texts or a topic's rows, it tags that table `forgotten-1-N`: the frames need none of those from their
snapshot N on. `expire` takes the tag away once no earlier snapshot needs it.
"""

from __future__ import annotations

import re

from . import tag_files
from .paimon.types import PaimonSnapshot, PaimonTable

_PREFIX = "forgotten-1-"  # with the format's version
_NAME = re.compile(rf"{_PREFIX}(\d+)")


def tag_name(frames_id: int) -> str:
    return f"{_PREFIX}{frames_id}"


def needed_before(name: str) -> int | None:
    """The first snapshot of the frames that does without that tag. None for any other kind of tag."""
    found = _NAME.fullmatch(name)
    if found is None:
        return None
    return int(found[1])


def snapshot_for(companion: PaimonTable, frames_id: int) -> PaimonSnapshot | None:
    """None if the latest has all that those frames need."""
    ends = [needed_before(name) or 0 for name in tag_files.newest_first(companion)]
    for end in sorted(end for end in ends if end > frames_id):
        tag = tag_files.read(companion, tag_name(end))
        if tag is not None:
            return tag.trim_to_snapshot()
    return None
