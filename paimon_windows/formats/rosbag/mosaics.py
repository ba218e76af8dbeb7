"""Earlier versions stored a compressed Bayer picture as it came, with one channel. Their tables go on that way."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from functools import cache, partial

from ...table.blobs.reader import BlobReader
from ...table.scan.episodes import Selection
from ...table.source import Source
from ...writing.appends.staging import Before
from ...writing.commits import companions
from ...writing.commits.destination import Destination
from ..faults import decoded_picture
from ..intake import Intake
from .topics import Topic


def keep_mosaics_as_stored(topics: Iterable[Topic], before: Before, intake: Intake) -> None:
    """The table is read only once such a picture comes."""
    for topic in topics:
        if topic.kind.is_camera and topic.name in before.info.get("topics", ()):
            place = before.destination
            if topic.name != before.info["clock"]:
                place = companions.stream_place(place, topic.name)
            topic.keeps_mosaics = cache(partial(_keeps_mosaics, topic.name, place, intake))


def _keeps_mosaics(column: str, place: Destination, intake: Intake) -> bool:
    picture = _first_picture(column, place)
    if picture is None or decoded_picture(picture).shape[2] > 1:
        return False
    intake.note_once(
        f"The Bayer pictures of {column!r} are stored with one channel, as those that the table has. In a new table "
        "they would be in colour."
    )
    return True


def _first_picture(column: str, place: Destination) -> bytes | None:
    """None if the table has no frames left, or has that camera as video or under another name."""
    location = place.location
    if location.in_catalog:
        selection = Selection(Source(location.name, catalog=location.options))
    else:
        selection = Selection(Source(location.name, storage_options=location.options))
    has_pictures = column in selection.types and column not in selection.snapshot.videos
    if not has_pictures or not selection.frame_counts():
        return None
    with closing(selection.read(selection.episodes(), [column])) as episodes:
        _, rows = next(episodes)
    (picture,) = BlobReader(selection.snapshot).values(column, rows[column][:1])
    return picture
