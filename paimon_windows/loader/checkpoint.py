"""The saved state: a flat dict of numbers and strings, with the same keys at all times."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

from ..digests import digest
from ..errors import CheckpointMismatch
from ..plan.order import Grid
from ..plan.orders import ORDERS
from ..plan.schedule import Position
from ..table.joined_tables import Versions
from ..table.versions import Version
from .identity import Identity, from_state_1

STATE_VERSION = 2
_FIELDS = {
    "state_version": int,
    "order_version": int,
    "epoch": int,
    "windows_done": int,
    "row_width": int,
    "lanes": int,
    "snapshots": str,
    "identity": str,
}
OR_START_ANEW = "or start the loader without its saved state."


@dataclass(frozen=True)
class State:
    position: Position
    order_version: int
    versions: Versions
    identity: Identity

    def to_dict(self) -> dict[str, Any]:
        grid = self.position.grid or Grid(0, 0)
        snapshots = json.dumps([version and astuple(version) for version in self.versions])
        values = [STATE_VERSION, self.order_version, self.position.epoch, self.position.done, grid.width, grid.lanes]
        values += [snapshots, json.dumps(self.identity, sort_keys=True)]  # type: ignore[list-item]
        return {**dict(zip(_FIELDS, values, strict=True)), "checksum": digest(values)}

    @classmethod
    def from_dict(cls, saved: Any) -> State:
        if not isinstance(saved, Mapping):
            raise _damaged(f"it is a {type(saved).__name__}, not a dict")
        for name, newest in (("state_version", STATE_VERSION), ("order_version", max(ORDERS))):
            if isinstance(saved.get(name), int) and saved[name] > newest:
                raise CheckpointMismatch(
                    f"The checkpoint is from a newer version of paimon_windows: it has {name} = {saved[name]}, and "
                    f"this one knows up to {newest}.",
                    remedy=f"Upgrade paimon_windows, {OR_START_ANEW}",
                )
        for name, kind in {**_FIELDS, "checksum": str}.items():
            if not isinstance(saved.get(name), kind):
                raise _damaged(f"{name!r} is {saved[name]!r}" if name in saved else f"it has no {name!r}")
        if saved["checksum"] != digest([saved[name] for name in _FIELDS]):
            raise _damaged("its values do not match its checksum")
        grid = Grid(saved["row_width"], saved["lanes"]) if saved["windows_done"] else None
        versions = tuple(version and Version(*version) for version in json.loads(saved["snapshots"]))
        identity = json.loads(saved["identity"])
        identity = from_state_1(identity) if saved["state_version"] == 1 else identity
        return cls(Position(saved["epoch"], saved["windows_done"], grid), saved["order_version"], versions, identity)


def _damaged(cause: str) -> CheckpointMismatch:
    return CheckpointMismatch(
        f"The saved state is damaged, or is not a loader's: {cause}.",
        remedy=f"Pass what state_dict() returned, {OR_START_ANEW}",
    )
