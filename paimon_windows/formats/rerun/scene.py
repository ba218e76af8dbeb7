"""Where each column is shown: as a camera, in plots, or as a lane of the timeline."""

from __future__ import annotations

import math
from typing import NamedTuple

import pyarrow as pa
import rerun as rr
import rerun.blueprint as rrb

from ...table import numbers
from ...table.blobs.descriptors import Place
from ...table.blobs.reader import BlobReader
from ...table.key_columns import BAG, EPISODE, FRAME, INDEX, TASK_INDEX, TIMESTAMP
from ...table.lerobot import TASK
from ...table.scan.episodes import Rows, Selection
from ...table.scan.nulls import without_nulls
from ..result import TIME

CAPTION = "/caption"
_LANES = "/timeline"
_HIDDEN = (EPISODE, FRAME, INDEX, TIMESTAMP, TASK_INDEX, BAG, TIME)
# Of a bag's topics: the named numbers that are no joints' positions.
_AXES = (["x", "y", "z"], ["x", "y", "z", "w"])
_NO_POSITIONS = ("/velocity", "/effort")
_MOST_CURVES = 64  # of a column. A longer array, such as a point cloud, is no set of curves
_PICTURES = (b"\xff\xd8", b"\x89PNG", b"II", b"MM", b"RIFF", b"BM", b"GIF8")  # how their files start
_COLOURS = (0x4FA3FFFF, 0xFF9F40FF, 0x5FD38DFF, 0xE86A8FFF, 0xB69CFFFF, 0xE6D45AFF)
# The shares of the window's height.
_TOP_SHARE = 3
_GRID_SHARE = 4


def path_of(*parts: str) -> str:
    """Any text is one part."""
    return "/" + "/".join(rr.escape_entity_path_part(part or "_") for part in parts)


class Curve(NamedTuple):
    path: str
    name: str
    colour: int | None = None


class Scene:
    """What a column is may show only in its values, so the scene grows as `discover` is given episodes.

    Attributes:
        binary: The columns of bytes, of which those with pictures are `cameras`.
        files: For each of those, the reader of its table's files.
        videos: Those of them that are video.
        lanes: Those that are shown as text along the timeline, with the task first.
        columns: All that are shown.
        shapes: Of the plotted columns that have had a value.
        curves: For those of them that are short enough, one for each number.
    """

    def __init__(self, selection: Selection):
        self._tables = selection.tables
        self.binary: list[str] = []
        self.lanes: list[str] = []
        self._plotted: list[str] = []
        for name, kind in selection.types.items():
            if name not in _HIDDEN:
                self._add(name, kind)
        self.lanes.sort(key=lambda name: name != TASK)
        self.columns = list(dict.fromkeys([*self.binary, *self._plotted, *self.lanes]))
        self.files = {name: BlobReader(selection.snapshot_of(name)[0]) for name in self.binary}
        self.videos = [name for name in self.binary if self._tables.is_video(name)]

        self.shapes: dict[str, tuple[int, ...]] = {}
        self.curves: dict[str, list[Curve]] = {}
        self._is_camera = dict.fromkeys(self.videos, True)  # of a binary column that has had a value
        self._plots: dict[str, str] = {}  # the title of each, by its path

    def _add(self, name: str, kind: pa.DataType) -> None:
        is_derived = name in self._tables.own.derivations
        if numbers.is_binary(kind):
            if not is_derived:  # such bytes are an array's, however they start
                self.binary.append(name)
        elif kind in (pa.string(), pa.bool_()):
            self.lanes.append(name)
        elif numbers.number_dtype(kind) is not None:
            is_label = self._is_label(name, kind) and not is_derived
            if is_label:
                self.lanes.append(name)
            if not is_label or pa.types.is_floating(kind):
                self._plotted.append(name)

    def _is_label(self, name: str, kind: pa.DataType) -> bool:
        """A single number that was added later, or is looked up."""
        own = self._tables.own
        is_looked_up = name not in own.fields and name not in self._tables.streamed
        return numbers.is_scalar(kind) and (name in own.optional or is_looked_up)

    @property
    def cameras(self) -> list[str]:
        return [name for name in self.binary if self._is_camera.get(name)]

    def discover(self, rows: Rows) -> bool:
        """Looks at the columns that have their first values in these rows. Returns whether there are any."""
        known = len(self._is_camera) + len(self.shapes)
        for column in self.binary:
            if column not in self._is_camera:
                self._discover_camera(column, rows[column])
        for column in self._plotted:
            if column not in self.shapes:
                self._discover_curves(column, rows[column])
        return len(self._is_camera) + len(self.shapes) > known

    def _discover_camera(self, column: str, stored: pa.Array | list[Place]) -> None:
        filled = without_nulls(stored)
        if len(filled):
            (first,) = self.files[column].values(column, filled[:1])
            self._is_camera[column] = first is not None and first.startswith(_PICTURES)

    def _discover_curves(self, column: str, stored: pa.Array) -> None:
        values = stored.drop_null()
        if not len(values):
            return
        shape = numbers.shape_of(values)
        if shape is None:
            return
        self.shapes[column] = shape
        count = math.prod(shape)
        if count <= _MOST_CURVES:
            self.curves[column] = self._curves_of(column, count)

    def _curves_of(self, column: str, count: int) -> list[Curve]:
        """A named joint has a plot, in which its state and its action meet. Any other column has one for all of it."""
        joints = self._tables.component_names(column)
        names_each_number_once = len(set(joints)) == len(joints) == count
        are_positions = joints not in _AXES and not column.endswith(_NO_POSITIONS)
        is_topic = column in self._tables.streamed
        if names_each_number_once and (are_positions or not is_topic):
            self._plots |= {path_of("joints", joint): joint for joint in joints}
            colour = _COLOURS[len(self.curves) % len(_COLOURS)]
            return [Curve(path_of("joints", joint, column), column, colour) for joint in joints]

        plot = path_of("values", column)
        self._plots[plot] = column
        if names_each_number_once:
            return [Curve(path_of("values", column, name), name) for name in joints]
        if count == 1:
            return [Curve(plot, column)]
        return [Curve(path_of("values", column, str(place)), f"{column}[{place}]") for place in range(count)]

    def blueprint(self, timeline: str) -> rrb.Blueprint:
        """The caption and the lanes on top, then the cameras, then the plots."""
        top = rrb.Horizontal(
            rrb.TextDocumentView(origin=CAPTION, name="Episode"),
            rrb.StateTimelineView(origin=_LANES, name="Episodes, tasks and labels"),
            column_shares=[1, 3],
        )
        pictures = [rrb.Spatial2DView(origin=path_of("cameras", name), name=name) for name in self.cameras]
        plots = [rrb.TimeSeriesView(origin=path, name=title) for path, title in self._plots.items()]
        grids = [rrb.Grid(*views) for views in (pictures, plots) if views]
        shares = [_TOP_SHARE, *(_GRID_SHARE for _ in grids)]
        return rrb.Blueprint(
            rrb.Vertical(top, *grids, row_shares=shares),
            rrb.TimePanel(state="collapsed", timeline=timeline),
            rrb.BlueprintPanel(state="collapsed"),
            rrb.SelectionPanel(state="collapsed"),
        )
