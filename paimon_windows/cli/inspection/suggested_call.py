"""Chooses the arguments of the call that `inspect` ends with."""

from __future__ import annotations

from dataclasses import fields

from ...dataset.columns.decoders import Decode
from ...dataset.columns.encoded_image import EncodedImage
from ...dataset.columns.ragged import Ragged
from ...dataset.columns.raw_array import RawArray
from ...dataset.reader.table_member import TableMember
from ...formats import printed_call
from ...formats.printed_call import Code
from ...table.joins import Join
from ...writing.recording import ACTIONS
from ..target import Keys, Target

_PREVIOUS_AND_CURRENT = Code("[-1, 0]")


def suggested_call(target: Target, member: TableMember, has_gaps: bool) -> str:
    """Python that opens the table as it was inspected, with windows to start from."""
    target = target.without_bookkeeping()
    arguments: dict[str, object] = {"columns": [name for name in target.columns if name not in target.aliases]}
    if target.aliases:
        arguments["aliases"] = target.aliases
    if target.keys.group_key is None:
        arguments["group_key"] = None
    else:
        arguments |= _unusual_keys(target.keys)
        arguments["frame_offsets"] = _frame_offsets(target.columns, member)
        arguments["boundary"] = "pad"  # with padding, every episode is long enough
    if has_gaps:
        arguments["gaps"] = "split"
    if target.decode:
        arguments["decode"] = {name: printed_decoder(decode) for name, decode in target.decode.items()}
    return printed_call.dataset(_source(target), arguments)


def _unusual_keys(keys: Keys) -> dict[str, str | None]:
    defaults = Keys()._asdict()
    return {name: value for name, value in keys._asdict().items() if value != defaults[name]}


def _frame_offsets(columns: list[str], member: TableMember) -> dict[str, Code]:
    """What a policy usually takes: two frames of each camera, and a chunk of actions."""
    own = [name for name in columns if not member.columns.is_joined(name)]
    tensors = [name for name in own if member.columns[name].frame_spec().dtype is not None]
    cameras = [name for name in own if isinstance(member.decoders.get(name), EncodedImage)]
    actions = [name for name in tensors if name in ACTIONS]
    if not cameras and not actions:
        return dict.fromkeys(tensors or columns, _PREVIOUS_AND_CURRENT)
    return dict.fromkeys(cameras, _PREVIOUS_AND_CURRENT) | dict.fromkeys(actions, printed_call.ACTION_CHUNK)


def _source(target: Target) -> Code:
    source = target.source
    snapshot_id = None if source.follows_latest else source.snapshot_id
    return printed_call.source(
        source.location,
        branch=target.branch,
        snapshot_id=snapshot_id,
        where=source.where,
        join=[_join(join) for join in source.joins],
    )


def _join(join: Join) -> Code:
    arguments: dict[str, object] = {"on": list(join.on)}
    if join.prefix:
        arguments["prefix"] = join.prefix
    return printed_call.call("Join", str(join.source.location), **arguments)


def printed_decoder(decode: Decode) -> Code:
    if decode is bytes:
        return Code("bytes")
    if isinstance(decode, Ragged):
        return printed_call.call("Ragged", decode.length)
    if isinstance(decode, RawArray):
        return printed_call.call("RawArray", decode.shape, str(decode.dtype))
    assert isinstance(decode, EncodedImage), "the command line makes no other kind"
    changed = {}
    for field in fields(decode):
        value = getattr(decode, field.name)
        if value != field.default:
            changed[field.name] = value
    return printed_call.call("EncodedImage", **changed)
