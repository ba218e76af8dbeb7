"""The first pass over some bags, which reads only their lists of topics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from ... import arguments, runtime
from ...errors import ArgumentError, DataError
from ...table.info import Info
from ..faults import BadInput, RefusedByLibrary
from ..intake import MAX_FRAMES, Doubts, Intake, is_within
from . import bags, video_formats
from .messages import MessageType, message_type
from .topics import Topic

_MOST_TOPICS = 500
_OTHER_CODEC = "only colour or grey video in H.264 or H.265 is known here"


class Catalogue:
    """The topics of all bags. `own` are the columns that the import makes, and `stored` gives the table's info."""

    def __init__(self, paths: Sequence[Path], intake: Intake, own: Sequence[pa.Field], stored: Callable[[], Info]):
        self._intake = intake
        self._stored = stored
        self._why_no_video: dict[str, str | None] = {}  # for the topics that may be one, by their names in the table
        self._doubts = Doubts("bags")
        self.bags: dict[int, Path] = {}  # those that are wanted and open, by their places
        self.topics: dict[str, Topic] = {}  # by their names in the table
        self._counts: Counter[str] = Counter()
        self._bags_with: Counter[str] = Counter()
        self._names: dict[str, None] = {}  # of all topics and columns in the bags
        self._left_out: set[str] = set()  # columns that cannot be stored, by their names in the table
        wanted = {number: path for number, path in enumerate(paths) if intake.wants(number)}
        with runtime.progress("Reading the topics", len(wanted), "bags") as bar:
            for number, path in wanted.items():
                with intake.reading(number), bags.opened(path) as bag:
                    if not bag.kinds:
                        intake.skipped[number] = f"The bag {path} has no messages."
                        continue
                    for source, (topic, _) in self.topics_in(bag, path).items():
                        self._counts[topic.name] += bag.counts[source]
                        self._bags_with[topic.name] += 1
                    self.bags[number] = path
                bar.update(1)
        self._doubts.warn()
        if self.bags:
            self._check_names(own)
        self._note_what_is_one_bag()

    def _note_what_is_one_bag(self) -> None:
        bare = [path for path in self.bags.values() if path.is_dir() and bags.lacks_metadata(path)]
        if bare:
            self._intake.notes.append(
                f"{bare[0]} has no usable {bags.METADATA}. Its files are named after it, and so were taken for the "
                "parts of one bag. To make each an episode, give the files themselves."
            )
        loose = [path for path in self.bags.values() if not path.is_dir() and path.stem.endswith(("_0", "_1"))]
        if len(loose) > 1:
            self._intake.notes.append(
                f"{loose[0].name} and {loose[1].name} were taken for an episode each. If they are parts of one bag, "
                "merge them, or for ROS 2 put them into a folder of that bag's name."
            )

    def _check_names(self, own: Sequence[pa.Field]) -> None:
        for name in self._intake.skip:
            if not any(is_within(known, name) for known in self._names):
                arguments.require_column("skip", name, list(self._names))
        fixed = [field.name for field in own if field.name not in self._names]
        self._intake.require_renamed_among(list(self._names), fixed)
        fields = []
        videos: list[str] = []
        for topic in self.topics.values():
            fields += topic.fields
            videos += topic.videos
        Intake().schema(fields, videos, own)  # one that renames nothing, as these have their new names

    def topics_in(self, bag: bags.Bag, path: Path) -> dict[str, tuple[Topic, MessageType]]:
        """Those that are imported, by their names in the bag."""
        found: dict[str, tuple[Topic, MessageType]] = {}
        for source, stated in bag.kinds.items():
            self._names[source] = None
            if self._is_skipped(source):
                continue
            try:
                kind = message_type(stated)
            except BadInput as fault:
                text = f"The topic {source!r} of {path} is left out, as {fault}. --skip (skip=) leaves it out quietly."
                self._doubts.add(source, path, text)
                continue
            leaves = {f"{source}/{leaf.path}".strip("/"): leaf for leaf in kind.leaves}
            self._names |= dict.fromkeys(leaves)
            why_no_video = self._obstacle_to_video(bag, source, kind)
            if why_no_video is None:
                kind = message_type(stated, is_video=True)
                leaves = {source: kind.leaves[0]}
            columns = self._intake.renamed({name: leaf for name, leaf in leaves.items() if not self._is_skipped(name)})
            columns = {name: leaf for name, leaf in columns.items() if name not in self._left_out}
            if columns and kind.has_packets and not kind.is_video:
                text = (
                    f"The camera {source!r} of {path} is a video stream ({kind.name}), which is not read as pictures, "
                    f"as {why_no_video}. Its packets are stored as bytes. --skip (skip=) leaves it out."
                )
                self._doubts.add(source, path, text)
            if columns or not leaves:  # a std_msgs/Empty has only its time
                topic = self._topic(Topic(self._intake.name_of(source), kind, columns), path)
                found[source] = (topic, kind)
            if bag.counts[source] > MAX_FRAMES or len(self.topics) > _MOST_TOPICS:
                raise DataError(
                    f"The bag {path} has over {_MOST_TOPICS} topics, or over {MAX_FRAMES:,} messages of one.",
                    remedy="Split it, or leave some out with --skip (skip=).",
                )
        uses = Counter(topic.name for topic, _ in found.values())
        twice = [name for name, count in uses.items() if count > 1]
        if twice:
            raise ArgumentError(
                f"rename gives two topics of {path} the name {twice[0]!r}.", remedy="Give each its own."
            )
        return found

    def _obstacle_to_video(self, bag: bags.Bag, source: str, kind: MessageType) -> str | None:
        """None if the topic comes in as video. The first bag that has it decides."""
        if not kind.may_be_video:
            return _OTHER_CODEC
        name = self._intake.name_of(source)
        if name not in self._why_no_video:
            self._why_no_video[name] = self._find_obstacle_to_video(bag, source, kind)
        return self._why_no_video[name]

    def _find_obstacle_to_video(self, bag: bags.Bag, source: str, kind: MessageType) -> str | None:
        stated = ""
        with suppress(BadInput, RefusedByLibrary, StopIteration):  # which the import itself comes upon again
            _, _, data = next(bag.messages([source]))
            stated = video_formats.format_of(kind.parse(data))
        if video_formats.codec_of(stated) is None:
            return f"its format is {stated!r}, and {_OTHER_CODEC}"
        if self._is_skipped(f"{source}/data"):
            return "its data is skipped"
        entry = self._stored().get("topics", {}).get(self._intake.name_of(source))
        if entry is not None and not entry["columns"]:
            return "the table has it that way. In a new table it would be video"
        return None

    def leave_out(self, topic: Topic, columns: Collection[str]) -> None:
        """From here on, as if they were skipped."""
        self._left_out.update(columns)
        for name in columns:
            del topic.columns[name]
        if not topic.columns:
            del self.topics[topic.name]

    def _is_skipped(self, name: str) -> bool:
        return any(is_within(name, each) for each in self._intake.skip)

    def _topic(self, new: Topic, path: Path) -> Topic:
        known = self.topics.setdefault(new.name, new)
        if known.fields != new.fields or known.videos != new.videos:
            raise DataError(
                f"The topic {new.name!r} of {path} has other fields ({new.kind.name}) than in the bags before it "
                f"({known.kind.name}).",
                remedy="Import them apart, or leave the topic out with --skip (skip=).",
            )
        return known

    def clock(self, given: str | None, of_table: str | None) -> Topic:
        """The given one, or the table's, or a colour camera that most bags have, or else the busiest topic."""
        if given is not None:
            return self._named_clock(given)
        if of_table is not None and of_table in self.topics:
            return self.topics[of_table]
        if not self.topics:
            first_bag = next(iter(self.bags.values()))
            raise DataError(f"{first_bag} has no topic that can be imported.", remedy="Give other bags.")
        name = min(self.topics, key=self._rank_as_clock)
        if len(self.topics) > 1:
            self._intake.notes.append(f"The frames are the messages of {name!r}. --clock (clock=) names another topic.")
        return self.topics[name]

    def _named_clock(self, given: str) -> Topic:
        """It may be named as in the table, or as in the bags."""
        name = arguments.names("clock", [given])[0].strip("/")
        if name not in self.topics:
            name = self._intake.name_of(name)
        if name not in self.topics:
            raise ArgumentError(
                f"clock names {given!r}, which is not among the topics that are imported: "
                f"{arguments.listing(self.topics)}.",
                remedy=arguments.nearest_or(name, self.topics, "Name one of those."),
            )
        return self.topics[name]

    def _rank_as_clock(self, name: str) -> tuple[bool, bool, int, bool, int, str]:
        """The least is the best."""
        topic = self.topics[name]
        is_camera = topic.kind.is_camera
        is_depth = "depth" in name.lower()
        messages = 0 if is_camera else self._counts[name]  # among cameras, the name decides
        return (not is_camera, not topic.printed, -self._bags_with[name], is_depth, -messages, name)
