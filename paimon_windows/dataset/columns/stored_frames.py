"""A camera whose frames `materialize` has stored. They are decoded straight into the batch, and never cached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from ... import runtime
from ...cache.demands import Footprint
from ...cache.store.blobs import BlobPayloads
from ...cache.store.blocks import BlockStore
from ...cache.store.hints import ReadHints
from ...cache.store.inline import Payload
from ...errors import DamagedFileError
from ...media import pixels
from ...media.images.headers import jpeg_header
from ...media.options import MODE_CHANNELS, BadValue, ImageOptions
from ...plan.frames import FrameIndex, Ranges, containing
from ...table.filled_rows import surely_filled
from .pixels import Faults, PixelColumn

Jpeg = bytes | memoryview


class StoredJpegs:
    """One column of stored frames. `store` has no other column."""

    def __init__(self, store: BlockStore, column: str, overlap: int):
        self._store = store
        self._column = column
        self._payloads = BlobPayloads(store, column, overlap)
        self._has_files = np.array([each.split.has_current_files(column) for each in store.splits])

    def filled_rows(self) -> Ranges:
        """Those that are known to have a frame. Others may have one too."""
        store = self._store

        def of_split(number: int) -> Ranges:
            start, stop = surely_filled(store.snapshot, store.splits[number].split, self._column)
            first, end = store.split_bounds[number : number + 2]
            return Ranges(first + start, np.minimum(first + stop, end))

        numbers = np.flatnonzero(self._has_files).tolist()
        threads = store.snapshot.useful_threads
        return Ranges.joined(runtime.each(of_split, numbers, threads, "Fetching", 0))

    def _in_files(self, rows: np.ndarray) -> np.ndarray:
        return rows[self._has_files[containing(self._store.frames.split_bounds, rows)]]

    def read(self, rows: list[int], hints: ReadHints) -> dict[int, Jpeg]:
        """Of sorted rows, those that have a frame."""
        if not self._has_files.all():
            rows = self._in_files(np.array(rows, np.int64)).tolist()
        if not rows:
            return {}
        try:
            payloads: Sequence[Payload] = self._payloads.read(rows, hints)
        except DamagedFileError as error:
            raise error.reworded(remedy=self._remedy) from None
        return {row: payload for row, payload in zip(rows, payloads, strict=True) if payload}

    def no_jpeg(self, place: str, fault: Exception) -> DamagedFileError:
        table = self._store.snapshot.location
        return DamagedFileError(f"{place} in column {self._column!r} of {table} ({fault}).", remedy=self._remedy)

    @property
    def _remedy(self) -> str:
        return (
            "It holds only stored frames, so nothing is lost: remove them with "
            f"drop_columns(table, [{self._column!r}]), and store them again with materialize."
        )

    def prefetch(self, rows: np.ndarray) -> None:
        rows = self._in_files(rows)
        if len(rows):
            _prefetch_blocks(self._store, rows)
            self._payloads.prefetch(rows)

    def footprints(self) -> list[Footprint]:
        if not self._has_files.any():
            return []
        return self._payloads.footprints()

    def frame_entries(self, frames: Ranges) -> set[str]:
        return self._payloads.frame_entries(frames)


class StoredFramesColumn(PixelColumn):
    """Gives exactly what `original` would, and asks it only for the rows that have no stored frame.

    `original` reads through `camera_store`, from which nothing is fetched but for those rows.
    """

    def __init__(
        self, original: PixelColumn, options: ImageOptions, camera_store: BlockStore, stored: Sequence[StoredJpegs]
    ):
        super().__init__(original.info, options, depth=None, cache_in=None)
        self._original = original
        self._camera_store = camera_store
        self._stored = stored
        # All frames of a column have one header, and to compare with it is far quicker than to parse one.
        self._known_header = b""

    @property
    def is_depth(self) -> bool:
        return self._original.is_depth

    def decoding(self) -> list[object]:
        return self._original.decoding()

    def decode_one(self, row: int) -> np.ndarray:
        for column in self._stored:
            frame = self._stored_frame(column, row)
            if frame is not None:
                return frame
        return self._original.decode_one(row)

    def _stored_frame(self, column: StoredJpegs, row: int) -> np.ndarray | None:
        """None if the row has none, or one without the channels of `mode`."""
        jpeg = column.read([row], ReadHints()).get(row)
        if jpeg is None:
            return None
        try:
            channels = jpeg_header(jpeg).channels
            if self._options.mode is not None and channels != MODE_CHANNELS[self._options.mode]:
                return None
            return pixels.from_jpeg(jpeg, channels)
        except (BadValue, ValueError) as fault:
            raise self._damaged(column, row, fault) from None

    def _damaged(self, column: StoredJpegs, row: int, fault: Exception) -> DamagedFileError:
        return column.no_jpeg(self.info.error(row, "there is no whole JPEG for it").cause, fault)

    def _decode(self, places: dict[int, int], out: np.ndarray, hints: ReadHints) -> Faults:
        missing = dict(places)
        for column in self._stored:
            jpegs = column.read(sorted(missing), hints)
            with runtime.timing("decode"):
                self._decode_jpegs(column, jpegs, missing, out)
        runtime.count("frames_stored", len(places) - len(missing))
        return self._original.fill(missing, out, hints)

    def _decode_jpegs(
        self, column: StoredJpegs, jpegs: dict[int, Jpeg], missing: dict[int, int], out: np.ndarray
    ) -> None:
        """Takes each row that it has decoded out of `missing`."""
        shape = out.shape[1:]
        channels = shape[2]
        is_widened = out.dtype != np.uint8
        for row, jpeg in jpegs.items():
            runtime.check()
            try:
                if not self._has_shape(jpeg, shape):
                    continue  # the original converts it, or says what is wrong with it
                if is_widened:
                    out[missing.pop(row)] = pixels.from_jpeg(jpeg, channels)
                else:
                    pixels.from_jpeg(jpeg, channels, out[missing.pop(row)])
            except (BadValue, ValueError) as fault:
                raise self._damaged(column, row, fault) from None

    def _has_shape(self, jpeg: Jpeg, shape: tuple[int, ...]) -> bool:
        known = self._known_header
        if known and bytes(jpeg[: len(known)]) == known:
            return True
        header = jpeg_header(jpeg)
        if (header.height, header.width, header.channels) != shape:
            return False
        self._known_header = bytes(jpeg[: header.length])
        return True

    # What is fetched ahead and kept in the cache.

    @cached_property
    def _stored_rows(self) -> Ranges:
        """Those for which the original is not expected to be needed."""
        return Ranges.joined([self._serving_rows(column) for column in self._stored]).merged()

    def _serving_rows(self, column: StoredJpegs) -> Ranges:
        """A grey camera's frames that were stored without a mode do not serve `mode="RGB"`. The first one tells."""
        rows = column.filled_rows()
        if self._options.mode is None:
            return rows
        frames = self.info.frames
        bounds, is_filled = _parts(frames, rows)
        if not is_filled.any():
            return rows
        (row,) = frames.rows(bounds[:-1][is_filled][:1]).tolist()
        is_undecodable = not column.read([row], ReadHints())
        if is_undecodable or self._stored_frame(column, row) is not None:
            return rows
        return Ranges.joined([])

    @cached_property
    def _frame_parts(self) -> tuple[np.ndarray, np.ndarray]:
        return _parts(self.info.frames, self._stored_rows)

    @property
    def has_all_frames(self) -> bool:
        _, is_stored = self._frame_parts
        return bool(is_stored.all())

    def _unstored_frames(self, frames: Ranges) -> Ranges:
        bounds, is_stored = self._frame_parts
        numbers, parts = frames.cut(bounds)
        return parts.take(~is_stored[numbers])

    def _unstored_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows[~self._stored_rows.holds(rows)]

    def prefetch(self, rows: np.ndarray) -> None:
        for column in self._stored:
            column.prefetch(rows)
        rest = self._unstored_rows(rows)
        if len(rest):
            _prefetch_blocks(self._camera_store, rest)
            self._original.prefetch(rest)

    def footprints(self) -> list[Footprint]:
        footprints = list(chain.from_iterable(column.footprints() for column in self._stored))
        if not self.has_all_frames:
            for each in self._original.footprints():
                footprints.append(replace(each, measure=self._of_unstored(each.measure)))
        return footprints

    def _of_unstored(self, measure: Callable[[Ranges], float]) -> Callable[[Ranges], float]:
        return lambda frames: measure(self._unstored_frames(frames))

    def frame_entries(self, frames: Ranges) -> set[str]:
        entries: set[str] = set()
        for column in self._stored:
            entries |= column.frame_entries(frames)
        if not self.has_all_frames:
            entries |= self._original.frame_entries(self._unstored_frames(frames))
        return entries

    def cacheable(self, rows: np.ndarray) -> np.ndarray:
        rest = self._unstored_rows(rows)
        if not len(rest):
            return rest
        return self._original.cacheable(rest)

    @cached_property
    def frame_bytes(self) -> int:
        """On average, as a stored frame takes nothing in the cache."""
        if self.has_all_frames:
            return 0
        bounds, is_stored = self._frame_parts
        share = np.diff(bounds)[~is_stored].sum() / bounds[-1]
        return round(share * self._original.frame_bytes)


def _parts(frames: FrameIndex, rows: Ranges) -> tuple[np.ndarray, np.ndarray]:
    """Cuts the frames where their rows enter and leave those sorted ranges: the parts' bounds, and which are inside."""
    in_turn = np.column_stack(rows).ravel()
    bounds, numbers = frames.divided(np.concatenate([[0], in_turn, frames.split_bounds[-1:]]))
    return bounds, numbers % 2 == 1


def _prefetch_blocks(store: BlockStore, rows: np.ndarray) -> None:
    store.prefetch(np.unique(containing(store.frames.split_bounds, rows)).tolist())
