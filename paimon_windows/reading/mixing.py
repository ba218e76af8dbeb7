"""Whether the members of a mixture make one batch: as they are read, or only after their transforms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..errors import ArgumentError
from ..plan.spec import DATASET_INDEX, mask_name
from ..transforms.stages import Stage
from .member import FilledMember


def unlike_names(members: Mapping[int, FilledMember], stages: Sequence[Sequence[Stage]]) -> frozenset[str]:
    """The keys of a batch that differ as they are read. A difference that no transform can mend is an error."""
    outlines = {number: _outline(member) for number, member in members.items()}
    if any(DATASET_INDEX in outline for outline in outlines.values()):
        raise ArgumentError(f"A mixture adds {DATASET_INDEX!r} to its batches. Leave that column out of columns=.")
    unlike = set()
    for name in dict.fromkeys(name for outline in outlines.values() for name in outline):
        forms = {number: outline.get(name, "missing") for number, outline in outlines.items()}
        if len(set(forms.values())) > 1:
            unlike |= {name, mask_name(name)}
            _require_a_way(name, forms, stages)
    return frozenset(unlike)


def _require_a_way(name: str, forms: Mapping[int, str], stages: Sequence[Sequence[Stage]]) -> None:
    fixed = {
        number: form
        for number, form in forms.items()
        if not any(stage.column in (None, name) for stage in stages[number])
    }
    may_be_added = any(stage.column is None for number in forms for stage in stages[number])
    differing = fixed if may_be_added or "missing" not in forms.values() else forms
    first, *others = differing or [0]
    if other := next((number for number in others if differing[number] != differing[first]), None):
        raise ArgumentError(
            f"The datasets of a mixture must give the same batches, but column {name!r} is {differing[first]} in "
            f"dataset {first} and {differing[other]} in dataset {other}. Align them with columns=, aliases=, "
            "frame_offsets=, EncodedImage(mode, size, dtype), or each one's transform."
        )


def _outline(member: FilledMember) -> dict[str, str]:
    spec, kind = member.spec, "strings" if member.frames.episodes.dtype == object else "integers"
    keys = dict(zip(spec.keys, (f"the group key ({kind})", "the order key"), strict=False))
    return keys | {
        name: str(form) if name in spec.singles else f"{len(spec.offsets[name])} × {form}"
        for name, form in member.forms().items()
    }
