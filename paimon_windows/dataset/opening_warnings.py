"""What the user is told when a dataset is made."""

from __future__ import annotations

import os

import torch

from ..errors import PaimonWindowsError
from ..table.small_files import compaction_advice
from .reader.member import FilledMember, Member
from .reader.table_member import TableMember

# Where launchers tell a process its rank: torchrun, Lightning, Slurm, Open MPI and MPICH.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")

_advised_tables: set[str] = set()  # the paths of those that this process has told the user to compact


def opening_warnings(member: Member) -> list[str]:
    texts = []
    if isinstance(member, FilledMember):
        texts.append(member.index.short_episodes_warning())
    if isinstance(member, TableMember):
        texts.append(_first_advice_to_compact(member))
    return [text for text in texts if text is not None]


def advice_to_compact(member: TableMember) -> str | None:
    """`compact` makes a new version, so it is of no help to one that the user has named, or that is not the latest."""
    source = member.tables.source
    if not source.may_move:
        return None
    advice = compaction_advice(member.snapshot, member.all_splits)
    if advice is None:
        return None
    try:
        is_latest = source.newest_version().snapshot_id == member.snapshot.version.snapshot_id
    except PaimonWindowsError:  # the dataset is open, and must not fail for the sake of advice
        return None
    return advice if is_latest else None


def _first_advice_to_compact(member: TableMember) -> str | None:
    path = member.snapshot.path
    if path in _advised_tables or not _is_first_process():
        return None
    advice = advice_to_compact(member)
    if advice is not None:
        _advised_tables.add(path)
    return advice


def _is_first_process() -> bool:
    """Of its job. A dataset is often made before `torch.distributed` is set up."""
    if torch.utils.data.get_worker_info() is not None:
        return False
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank() == 0
    return all(os.environ.get(name, "0") in ("0", "-1", "") for name in _RANK_VARIABLES)
