"""What the log says of stored frames: whether the run reads them, and how to get there."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from .. import arguments
from ..dataset.columns.encoded_image import EncodedImage
from ..table.derived_columns import pixel_options
from ..table.snapshot import Snapshot
from ..table.stand_ins import stored_frames_of


def stored_frames_note(
    snapshot: Snapshot, cameras: Sequence[str], small: EncodedImage | None, storage: Mapping[str, str]
) -> str:
    """`cameras` are columns, and `storage` the options by which the table is opened."""
    stored = {camera: _stored_decoders(snapshot, camera) for camera in cameras}
    if small is None or small.size is None or small.quality is None:
        usable = [each for each in stored[cameras[0]] if all(each in others for others in stored.values())]
        if usable:
            return f"No stored frames are read. The table has some for {_as_entries(usable[0])}."
        return "No stored frames are read, since those need size and quality in --dataset.storage_options."

    lacking = [camera for camera in cameras if small not in stored[camera]]
    command = ["paimon-windows", "materialize", str(snapshot.location)]
    command += ["--size", _spelled_size(small), "--quality", str(small.quality)]
    for key, value in storage.items():
        command += ["--storage-option", f"{key}={value}"]
    if lacking:
        return (
            f"Snapshot {snapshot.version.snapshot_id} has no stored frames of {arguments.listing(lacking)} for "
            f"{_as_entries(small)}, so the originals are decoded. This stores them for new runs: {shlex.join(command)}"
        )
    return f"Reading stored frames. For episodes that have none yet, this stores them: {shlex.join(command)}"


def _stored_decoders(snapshot: Snapshot, camera: str) -> list[EncodedImage]:
    """Those of the camera's stored frames that `size` and `quality` can ask for."""
    found = []
    for frames in stored_frames_of(snapshot, camera).values():
        decoder = EncodedImage(size=frames.options["size"], quality=frames.options["quality"])
        if pixel_options(decoder) == frames.options:
            found.append(decoder)
    return found


def _spelled_size(small: EncodedImage) -> str:
    return "x".join(map(str, small.size or ()))


def _as_entries(small: EncodedImage) -> str:
    return f'"size": "{_spelled_size(small)}", "quality": "{small.quality}"'
