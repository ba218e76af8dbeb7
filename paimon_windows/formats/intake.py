"""What every importer can be told: which episodes to take, what to do with a bad one, and the columns' new names."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

import pyarrow as pa

from .. import arguments
from ..errors import ArgumentError, DataError, PaimonWindowsWarning
from ..table.notes import spelled
from ..table.source import MAX_EPISODES
from ..writing.commits.fields import is_reserved
from ..writing.recording import Chunk, Episodes
from .spool import Spool

T = TypeVar("T")

MAX_FRAMES = 10_000_000  # of an episode


def warn(message: str) -> None:
    warnings.warn(message, PaimonWindowsWarning, stacklevel=3)


class Doubts:
    """One warning for each kind of omission or fallback, however many episodes or files it concerns."""

    def __init__(self, units: str):
        self._units = units
        self._texts: dict[str, dict[object, str]] = {}

    def add(self, kind: str, unit: object, text: str) -> None:
        by_unit = self._texts.setdefault(kind, {})
        by_unit.setdefault(unit, text)

    def warn(self) -> None:
        for by_unit in self._texts.values():
            message, *others = by_unit.values()
            if others:
                message += f" The same goes for {len(others):,} more of the {self._units}."
            warn(message)


class Intake:
    """An episode's number is LeRobot's, or else its place in the order of import."""

    def __init__(
        self,
        episodes: Iterable[int] | None = None,
        on_error: str = "error",
        rename: Mapping[str, str] | None = None,
        skip: Iterable[str] = (),
        again: bool = False,
    ):
        arguments.choice("again", again, (True, False))
        arguments.choice("on_error", on_error, ("error", "skip"))
        self.skips_errors = on_error == "skip"
        self.wanted = _wanted_numbers(episodes)
        self.again = again
        self.skipped: dict[int, str] = {}
        self.known: set[int] = set()  # those of the skipped ones that the table has, or has had
        self.after_known: Callable[[], None] = lambda: None
        self.notes: list[str] = []  # how the input was read, where its format has a convention
        self.unprinted: list[str] = []  # the columns or topics that are stored, but give no tensor or text
        self.skip = [name.strip("/") for name in arguments.names("skip", skip)]
        self._rename = _new_names(rename or {})

    def note_once(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    @property
    def takes_all(self) -> bool:
        """Whether every episode must come in."""
        return self.wanted is None and not self.skips_errors and not self.known

    def wants(self, number: int) -> bool:
        return self.wanted is None or number in self.wanted

    def require_wanted_among(self, numbers: Collection[int], where: object) -> None:
        if self.wanted is None:
            return
        unknown = self.wanted.difference(numbers)
        if unknown:
            raise ArgumentError(
                f"episodes names {spelled(unknown)}, but {where} has only {spelled(numbers) or 'none'}.",
                remedy="Name some of those.",
            )

    def leave_out_known(self, number: int, reason: str) -> None:
        self.known.add(number)
        self.skipped[number] = reason
        self.after_known()

    def fail(self, number: int, error: DataError) -> None:
        """Leaves the episode out, or ends the import."""
        if not self.skips_errors:
            remedy = f"{error.remedy} With --on-error skip (on_error=), the other episodes come in without it."
            raise error.reworded(remedy=remedy.lstrip()) from None
        self.skipped[number] = str(error)

    @contextmanager
    def reading(self, number: int) -> Iterator[None]:
        """Surrounds work that concerns one episode alone."""
        try:
            yield
        except DataError as error:
            self.fail(number, error)

    def require_any(self, count: int, where: object) -> None:
        if not count:
            raise self.lack_of_episodes(where)

    def lack_of_episodes(self, where: object) -> DataError:
        # The reason for leaving an episode out says what to do about it.
        remedy = next(iter(self.skipped.values()), "Give other files.")
        return DataError(f"{where} has no episode that can be imported.", remedy=remedy)

    def admitted(self, number: int, chunks: Iterable[Chunk]) -> Episodes:
        """The episode, unless it is left out. Staging cannot take one back, so it may first be read to its end."""
        if not self.skips_errors:
            yield self._read(number, chunks)
            return
        with Spool() as spool:
            for chunk in self._read(number, chunks):
                spool.add(chunk)
            if number not in self.skipped:
                yield spool.chunks()

    def _read(self, number: int, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        with self.reading(number):
            yield from chunks

    def renamed_chunks(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for values, clips in chunks:
            yield Chunk(self.renamed(values), self.renamed(clips))

    def name_of(self, name: str) -> str:
        """Renaming `a` also renames `a/b`."""
        matches = [old for old in self._rename if is_within(name, old)]
        if not matches:
            return name
        closest = max(matches, key=len)
        return self._rename[closest] + name.removeprefix(closest)

    def renamed(self, by_name: Mapping[str, T]) -> dict[str, T]:
        return {self.name_of(name): value for name, value in by_name.items()}

    def require_renamed_among(self, names: Collection[str], fixed: Collection[str]) -> None:
        """`fixed` are the columns that the import makes or needs."""
        for old in self._rename:
            if old in fixed:
                raise ArgumentError(
                    f"rename names {old!r}, which every such table has under that name.", remedy="Leave it out."
                )
            if not any(is_within(name, old) for name in names):
                arguments.require_column("rename", old, names)

    def schema(
        self, fields: Iterable[pa.Field], videos: Collection[str] = (), made: Iterable[pa.Field] = ()
    ) -> pa.Schema:
        """The fields under their new names, which must be ones that a table can have, and then those `made`."""
        renamed = [field.with_name(self.name_of(field.name)) for field in fields]
        schema = pa.schema([*renamed, *made])
        remedy = "Give it another name with --rename (rename=), or leave it out with --skip (skip=)."
        for name, count in Counter(schema.names).items():
            if count > 1:
                raise DataError(
                    f"Two columns would be called {name!r}, one of them from the input.", name, remedy=remedy
                )
            is_video_with_comma = "," in name and name in map(self.name_of, videos)
            if is_reserved(name) or is_video_with_comma:
                raise DataError(f"Paimon cannot have such a column under the name {name!r}.", name, remedy=remedy)
        return schema


def is_within(name: str, group: str) -> bool:
    return name == group or name.startswith(f"{group}/")


def _new_names(rename: object) -> dict[str, str]:
    if isinstance(rename, Mapping):
        names = [*rename.keys(), *rename.values()]
        if all(isinstance(name, str) and name.strip("/") for name in names):
            return {old.strip("/"): new.strip("/") for old, new in rename.items()}
    raise ArgumentError(
        f"rename must be a dict from old names to new ones, not {rename!r}.",
        remedy="Pass one such as {'qpos': 'state'}.",
    )


def _wanted_numbers(episodes: object) -> set[int] | None:
    if episodes is None:
        return None
    if isinstance(episodes, str | bytes) or not isinstance(episodes, Iterable):
        raise ArgumentError(
            f"episodes must be a list of numbers, such as [3] or range(100), not {episodes!r}.",
            remedy="Pass such a list, or None for all.",
        )
    listed = list(islice(episodes, MAX_EPISODES + 1))
    if not 0 < len(listed) <= MAX_EPISODES:
        raise ArgumentError(f"episodes must list from 1 to {MAX_EPISODES:,} numbers.", remedy="Pass None for all.")
    return {arguments.integer("Each of episodes", number, 0, 1 << 62) for number in listed}
