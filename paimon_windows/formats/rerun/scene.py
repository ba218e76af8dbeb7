"""Where each column is shown: as a camera, in plots, or as a lane of the timeline."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import pyarrow as pa
import rerun as rr
import rerun.blueprint as rrb

from ...table import numbers
from ...table.blobs.reader import BlobReader
from ...table.lerobot import TASK
from ...table.scan.contents import EPISODE, FRAME
from ...table.scan.episodes import Rows, Selection

CAPTION, LANES = "/caption", "/timeline"
_HIDDEN = (EPISODE, FRAME, "index", "timestamp", "task_index")
_MOST_LINES = 64  # of a column. A longer array, such as a point cloud, is no set of curves
_PICTURES = (b"\xff\xd8", b"\x89PNG", b"II", b"MM", b"RIFF", b"BM", b"GIF8")  # how their files start
_COLOURS = (0x4FA3FFFF, 0xFF9F40FF, 0x5FD38DFF, 0xE86A8FFF, 0xB69CFFFF, 0xE6D45AFF)


def path_of(*parts: str) -> str:
    """Any text is one part."""
    return "/" + "/".join(rr.escape_entity_path_part(part or "_") for part in parts)


def literal(text: str) -> str:
    """As Markdown that shows just that text."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(text.split()))


class Line(NamedTuple):
    path: str
    name: str
    colour: int | None = None


class Scene:
    def __init__(self, selection: Selection, files: BlobReader):
        self._files = files
        self._tables, snapshot = selection.tables, selection.snapshot
        kinds = {name: kind for name, kind in selection.types.items() if name not in _HIDDEN}
        self.binary = [name for name, kind in kinds.items() if numbers.is_binary(kind)]
        self.numbers = [name for name, kind in kinds.items() if numbers.number_dtype(kind) is not None]
        # Labels are numbers that were added later or are looked up. Those that are not whole are also plotted.
        labels = [
            name
            for name in self.numbers
            if numbers.is_scalar(kinds[name]) and (name in snapshot.optional or name not in snapshot.fields)
        ]
        self.numbers = [name for name in self.numbers if name not in labels or pa.types.is_floating(kinds[name])]
        self.numbers = [name for name in self.numbers if kinds[name] != pa.bool_()]
        lanes = [name for name, kind in kinds.items() if kind in (pa.string(), pa.bool_()) or name in labels]
        self.lanes = sorted(lanes, key=lambda name: name != TASK)
        self.columns = list(dict.fromkeys([*self.binary, *self.numbers, *self.lanes]))
        self._is_camera = dict.fromkeys(snapshot.videos, True)  # of a binary column, once it has had a value
        self.shapes: dict[str, tuple[int, ...]] = {}  # of the columns of numbers that have had a value
        self.lines: dict[str, list[Line]] = {}
        self._plots: dict[str, str] = {}  # the title of each, by its path

    @property
    def cameras(self) -> list[str]:
        return [name for name in self.binary if self._is_camera.get(name)]

    def discover(self, rows: Rows) -> bool:
        """Looks at the columns that have their first values in these rows. Returns whether there are any."""
        known = len(self._is_camera) + len(self.shapes)
        for column in (name for name in self.binary if name not in self._is_camera):
            stored = rows[column]
            stored = stored.drop_null() if isinstance(stored, pa.Array) else [place for place in stored if place[0]]
            for first in self._files.values(column, stored[:1]):
                self._is_camera[column] = (first or b"").startswith(_PICTURES)
        for column in (name for name in self.numbers if name not in self.shapes):
            values = rows[column].drop_null()
            if len(values) and (shape := numbers.shape_of(values)) is not None:
                self.shapes[column] = shape
                if (count := numbers.to_numbers(values[:1], shape)[0].size) <= _MOST_LINES:
                    self.lines[column] = self._lines(column, count)
        return len(self._is_camera) + len(self.shapes) > known

    def _lines(self, column: str, count: int) -> list[Line]:
        """A named joint has a plot, in which its state and its action meet. Any other column has one for all of it."""
        names = self._tables.component_names(column)
        if len(set(names)) == len(names) == count:
            self._plots |= {path_of("joints", name): name for name in names}
            colour = _COLOURS[len(self.lines) % len(_COLOURS)]
            return [Line(path_of("joints", name, column), column, colour) for name in names]
        plot = path_of("values", column)
        self._plots[plot] = column
        if count == 1:
            return [Line(plot, column)]
        return [Line(path_of("values", column, str(place)), f"{column}[{place}]") for place in range(count)]

    def blueprint(self, timeline: str) -> Any:
        """The caption and the lanes on top, then the cameras, then the plots."""
        top = rrb.Horizontal(
            rrb.TextDocumentView(origin=CAPTION, name="Episode"),
            rrb.StateTimelineView(origin=LANES, name="Episodes, tasks and labels"),
            column_shares=[1, 3],
        )
        pictures = [rrb.Spatial2DView(origin=path_of("cameras", name), name=name) for name in self.cameras]
        plots = [rrb.TimeSeriesView(origin=path, name=title) for path, title in self._plots.items()]
        rows = [(top, 3), *((rrb.Grid(*views), 4) for views in (pictures, plots) if views)]
        return rrb.Blueprint(
            rrb.Vertical(*(row for row, _ in rows), row_shares=[share for _, share in rows]),
            rrb.TimePanel(state="collapsed", timeline=timeline),
            rrb.BlueprintPanel(state="collapsed"),
            rrb.SelectionPanel(state="collapsed"),
        )
