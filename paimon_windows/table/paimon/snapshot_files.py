"""The text of the files in `snapshot/` and `tag/`."""

from __future__ import annotations

from datetime import datetime, timedelta

from .types import PaimonSnapshot, PaimonTag


def to_json(snapshot: PaimonSnapshot, indent: int | None = None) -> str:
    """Of a snapshot or a tag."""
    from pypaimon.common.json_util import JSON

    return str(JSON.to_json(snapshot, indent=indent))


def from_json(text: str) -> PaimonSnapshot:
    """Raises `ValueError` if the text is no JSON."""
    from pypaimon.common.json_util import JSON
    from pypaimon.snapshot.snapshot import Snapshot

    snapshot: PaimonSnapshot = JSON.from_json(text, Snapshot)
    return snapshot


def lapsing_tag(snapshot: PaimonSnapshot, created_at: float, seconds: float) -> PaimonTag:
    """A tag that may be removed so many `seconds` after `created_at`, which counts from 1970."""
    from pypaimon.tag.tag import Tag

    # In local time and without a zone, as Java has it.
    created = datetime.fromtimestamp(int(created_at))
    tag: PaimonTag = Tag.from_snapshot_and_tag_ttl(snapshot, timedelta(seconds=seconds), created)
    return tag
