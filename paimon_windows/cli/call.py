"""The calls that `inspect` ends with."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from ..dataset.columns.encoded_image import EncodedImage
from ..dataset.columns.ragged import Ragged
from ..dataset.columns.raw_array import RawArray
from ..dataset.reader.table_member import TableMember
from ..table.joins import Join
from ..table.source import Source
from ..writing.appends.recording import ACTIONS
from .target import Keys, Target

LOADER_LINE = "loader = pw.WindowLoader(dataset, batch_size=32, shuffle=True)"


def suggested_call(target: Target, member: TableMember, has_gaps: bool) -> str:
    """Python that opens the table as it was inspected, with windows to start from."""
    target = target.without_bookkeeping()
    lines = [
        _source(target.source, target.branch),
        f"columns={[name for name in target.columns if name not in target.aliases]!r}",
    ]
    if target.aliases:
        lines.append(f"aliases={target.aliases!r}")
    if target.keys.group_key is None:
        lines.append("group_key=None")
    else:
        keys = zip(Keys._fields, target.keys, Keys(), strict=True)
        lines += [f"{name}={value!r}" for name, value, usual in keys if value != usual]
        # With padding, every episode is long enough.
        lines += [f"frame_offsets={_dict(_offsets(target.columns, member))}", "boundary='pad'"]
    if has_gaps:
        lines.append("gaps='split'")
    if target.decode:
        lines.append(f"decode={_dict({name: _decoder(each) for name, each in target.decode.items()})}")
    return "pw.WindowDataset(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def _dict(spelled: dict[str, str]) -> str:
    return "{" + ", ".join(f"{name!r}: {value}" for name, value in spelled.items()) + "}"


def _offsets(columns: list[str], member: TableMember) -> dict[str, str]:
    """What a policy usually takes: two frames of each camera, and a chunk of actions."""
    own = [name for name in columns if not member.columns.is_joined(name)]
    tensors = [name for name in own if member.columns[name].frame_spec().dtype is not None]
    offsets = {name: "[-1, 0]" for name in own if isinstance(member.decoders.get(name), EncodedImage)}
    offsets |= {name: "range(16)" for name in tensors if name in ACTIONS}
    return offsets or dict.fromkeys(tensors or columns, "[-1, 0]")


def _source(source: Source, branch: str | None) -> str:
    """Secrets are left for the user to fill in."""
    location = source.location
    selection = {
        "catalog" if location.in_catalog else "storage_options": location.shown_options,
        "branch": branch or location.branch,
        "snapshot_id": None if source.follows_latest else source.snapshot_id,
        "where": source.where,
    }
    table = repr(location.redact(location.name))
    given = "".join(f", {name}={value!r}" for name, value in selection.items() if value)
    given += f", join=[{', '.join(map(_join, source.joins))}]" if source.joins else ""
    return f"pw.Source({table}{given})" if given else table


def _join(join: Join) -> str:
    prefix = f", prefix={join.prefix!r}" if join.prefix else ""
    return f"pw.Join({str(join.source.location)!r}, on={list(join.on)!r}{prefix})"


def _decoder(options: Any) -> str:
    if options is bytes:
        return "bytes"
    if isinstance(options, Ragged):
        return f"pw.Ragged({options.length})"
    if isinstance(options, RawArray):
        return f"pw.RawArray({options.shape}, {str(options.dtype)!r})"
    given = {each.name: value for each in fields(options) if (value := getattr(options, each.name)) != each.default}
    return f"pw.EncodedImage({', '.join(f'{name}={value!r}' for name, value in given.items())})"
