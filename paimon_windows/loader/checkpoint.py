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
        saved = {
            "state_version": STATE_VERSION,
            "order_version": self.order_version,
            "epoch": self.position.epoch,
            "windows_done": self.position.done,
            "row_width": grid.width,
            "lanes": grid.lanes,
            "snapshots": json.dumps(list(map(_version_to_json, self.versions))),
            "identity": json.dumps(self.identity, sort_keys=True),
        }
        return {**saved, "checksum": _checksum(saved)}

    @classmethod
    def from_dict(cls, saved: object) -> State:
        if not isinstance(saved, Mapping):
            raise _damaged(f"it is a {type(saved).__name__}, not a dict")
        _require_known(saved, "state_version", STATE_VERSION)
        _require_known(saved, "order_version", max(ORDERS))
        _require_whole(saved)
        grid = None
        if saved["windows_done"]:
            grid = Grid(saved["row_width"], saved["lanes"])
        versions = tuple(map(_version_from_json, json.loads(saved["snapshots"])))
        identity = json.loads(saved["identity"])
        if saved["state_version"] == 1:
            identity = from_state_1(identity)
        return cls(Position(saved["epoch"], saved["windows_done"], grid), saved["order_version"], versions, identity)


def _version_to_json(version: Version | None) -> tuple[Any, ...] | None:
    if version is None:  # data in memory
        return None
    return astuple(version)


def _version_from_json(fields: list[Any] | None) -> Version | None:
    if fields is None:
        return None
    return Version(*fields)


def _checksum(saved: Mapping[str, object]) -> str:
    return digest([saved[name] for name in _FIELDS])


def _require_known(saved: Mapping[str, object], name: str, newest: int) -> None:
    version = saved.get(name)
    if isinstance(version, int) and version > newest:
        raise CheckpointMismatch(
            f"The checkpoint is from a newer version of paimon_windows: it has {name} = {version}, and this one knows "
            f"up to {newest}.",
            remedy=f"Upgrade paimon_windows, {OR_START_ANEW}",
        )


def _require_whole(saved: Mapping[str, object]) -> None:
    for name, kind in {**_FIELDS, "checksum": str}.items():
        if name not in saved:
            raise _damaged(f"it has no {name!r}")
        if not isinstance(saved[name], kind):
            raise _damaged(f"{name!r} is {saved[name]!r}")
    if saved["checksum"] != _checksum(saved):
        raise _damaged("its values do not match its checksum")


def _damaged(cause: str) -> CheckpointMismatch:
    return CheckpointMismatch(
        f"The saved state is damaged, or is not a loader's: {cause}.",
        remedy=f"Pass what state_dict() returned, {OR_START_ANEW}",
    )
