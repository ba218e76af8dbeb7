"""Whether a mixture's members give batches that can be put together, at the latest after their transforms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...errors import ArgumentError
from ...plan.spec import DATASET_INDEX
from ...transforms.stages import Stage
from .member import FilledMember

_MISSING = "missing"


def unlike_outputs(members: Mapping[int, FilledMember], stages: Sequence[Sequence[Stage]]) -> dict[str, str]:
    """The names in a batch that differ among the members as they are read, each with its key or column.

    A difference that no transform can mend is an error. `members` and `stages` go by dataset index.
    """
    described = {number: _described(member) for number, member in members.items()}
    if any(DATASET_INDEX in member.columns.outputs for member in members.values()):
        raise ArgumentError(
            f"A mixture adds {DATASET_INDEX!r} to its batches.", remedy="Leave that column out of columns=."
        )

    all_names: dict[str, str] = {}  # as a set that keeps its order
    for each in described.values():
        all_names |= each
    unlike = set()
    for name in all_names:
        descriptions = {number: each.get(name, _MISSING) for number, each in described.items()}
        if len(set(descriptions.values())) > 1:
            _require_mendable(name, descriptions, stages)
            unlike.add(name)

    outputs: dict[str, str] = {}
    for member in members.values():
        outputs |= {output: owner for output, owner in member.columns.outputs.items() if owner in unlike}
    return outputs


def _described(member: FilledMember) -> dict[str, str]:
    """Its keys and columns in words, which are equal where two members' can share a batch."""
    spec = member.spec
    kind = "strings" if member.frames.episodes.dtype == object else "integers"
    found = dict(zip(spec.keys, (f"the group key ({kind})", "the order key"), strict=False))
    for name, column in member.columns.items():
        shape = str(column.frame_spec())
        if name not in spec.singles:
            shape = f"{len(spec.offsets[name])} × {shape}"
        found[name] = " with its ".join([shape, *column.extras])
    return found


def _require_mendable(name: str, descriptions: Mapping[int, str], stages: Sequence[Sequence[Stage]]) -> None:
    """The members whose transforms cannot change that column must agree in it."""
    untransformed = {}
    may_be_added = False
    for number, description in descriptions.items():
        changed_columns = {stage.column for stage in stages[number]}  # None stands for the whole batch
        may_be_added |= None in changed_columns
        if changed_columns.isdisjoint({None, name}):
            untransformed[number] = description

    must_agree = list(untransformed.items())
    if _MISSING in descriptions.values() and not may_be_added:
        must_agree = list(descriptions.items())
    if not must_agree:
        return
    first, expected = must_agree[0]
    for number, description in must_agree:
        if description != expected:
            raise ArgumentError(
                f"The datasets of a mixture must give the same batches, but column {name!r} is {expected} in "
                f"dataset {first} and {description} in dataset {number}.",
                remedy=(
                    "Align them with columns=, aliases=, frame_offsets=, EncodedImage(mode, size, dtype), or each "
                    "one's transform."
                ),
            )
