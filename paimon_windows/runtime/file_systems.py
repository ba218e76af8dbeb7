"""Whether other machines can write to a local path."""

from __future__ import annotations

from pathlib import Path

import psutil

_SHARED_SYSTEMS = (
    *("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "glusterfs", "panfs", "weka", "afs", "dvs"),
    *("sshfs", "juicefs", "gcsfuse", "s3fs", "quobyte"),
)
# These may stand for anything: a mounted bucket, or a folder of a virtual machine's host.
_UNKNOWN_SYSTEMS = ("fuse", "9p", "vboxsf", "virtiofs")


def shared_file_system(path: Path) -> str | None:
    """The type of the file system that holds `path`, if other machines write to it too."""
    kind = _type_of(path)
    if kind.removeprefix("fuse.").startswith(_SHARED_SYSTEMS):
        return kind
    return None


def is_on_own_disk(path: Path) -> bool:
    """Whether it is certain that no other machine writes there."""
    family = _type_of(path).partition(".")[0]
    return shared_file_system(path) is None and family not in _UNKNOWN_SYSTEMS


def _type_of(path: Path) -> str:
    real = path.resolve()
    mounts = [each for each in psutil.disk_partitions(all=True) if real.is_relative_to(each.mountpoint)]
    if not mounts:
        return ""
    # The deepest one holds the path. Of several at one place, the last hides the others.
    holder = max(reversed(mounts), key=lambda each: len(each.mountpoint))
    return str(holder.fstype)
