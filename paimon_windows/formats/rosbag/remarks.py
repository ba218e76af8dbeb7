"""What an import says of how it has read each bag: notes for its summary, and warnings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from ...media.images.encoding import LOSS_IN_PLACE_OF_JPEG
from ..intake import Doubts, Intake
from .joints import Joints
from .topics import MessageReader, TopicReader
from .video_topics import VideoTopicReader


class Remarks:
    def __init__(self, intake: Intake):
        self._intake = intake
        self._doubts = Doubts("bags")
        # By camera, the pictures of video that are left out.
        self._before_start: Counter[str] = Counter()
        self._after_loss: Counter[str] = Counter()

    def note(self, path: Path, readers: Mapping[str, TopicReader], stamp_faults: Mapping[str, str]) -> None:
        for name, fault in stamp_faults.items():
            self._doubts.add(
                f"stamps {name}",
                path,
                f"The header stamps of {name!r} in {path} {fault}, so it gets the times at which the bag received its "
                "messages. --times header (times=) takes the stamps all the same.",
            )
        for name, reader in readers.items():
            if isinstance(reader, VideoTopicReader):
                self._note_video(path, name, reader)
            elif isinstance(reader, MessageReader):
                self._note_depth(name, reader)
                if reader.encodes_again:
                    self._intake.note_once(
                        f"The pictures of {name!r} are encoded again, to read as RGB. {LOSS_IN_PLACE_OF_JPEG}"
                    )
                if reader.joints:
                    self._note_joints(path, reader, reader.joints)

    def _note_video(self, path: Path, name: str, reader: VideoTopicReader) -> None:
        self._before_start[name] += reader.stream.before_start
        self._after_loss[name] += reader.stream.after_loss
        if reader.stream.after_loss:
            self._doubts.add(
                f"losses {name}",
                path,
                f"The video of {name!r} in {path} has lost messages. The pictures that may need those, up to the next "
                f"keyframe, are left out: {reader.stream.after_loss:,}.",
            )

    def _note_depth(self, name: str, reader: MessageReader) -> None:
        if reader.depth_unit:
            self._intake.note_once(
                f"The depth in {name!r} is stored as recorded, in units of {reader.depth_unit * 1000:.6g} mm."
            )

    def _note_joints(self, path: Path, reader: MessageReader, joints: Joints) -> None:
        name = reader.topic.name
        for field, count in joints.miscounted.items():
            odd = f"{reader.source}/{field}"
            self._doubts.add(
                f"miscounted {odd}",
                path,
                f"{count:,} messages in {path} have not one value for each joint in {odd!r}, so those values count "
                "as missing. --skip (skip=) leaves that field out quietly.",
            )
        if joints.has_parts:
            how = "Those keep their own joint_names."
            if reader.topic.kind.name.endswith("/JointState"):
                how = "Each row has the latest value of every joint, from the first message on by which all have one."
            self._intake.note_once(f"Some messages of {name!r} lack some joints. {how}")

    def warn(self) -> None:
        """At the end of the import."""
        self._doubts.warn()
        for name, before_start in self._before_start.items():
            after_loss = self._after_loss[name]
            if before_start or after_loss:
                self._intake.notes.append(
                    f"Pictures of {name!r} that cannot be decoded are left out: {before_start:,} before the first "
                    f"keyframe of a bag, and {after_loss:,} after lost messages."
                )
