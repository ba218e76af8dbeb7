"""Runs a Python program in a network namespace that has only loopback. As a script, it is the first process in there.

Ray asks cloud providers' metadata addresses where it is, and Ray and JAX listen on whatever the host's name stands for.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
# With a process namespace too, no daemon outlives the program.
_UNSHARE = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]


def launcher():
    """What to put before Python's arguments, or None if this machine gives no such namespace."""
    command = [*_UNSHARE, *(["--map-root-user"] if os.geteuid() else []), sys.executable, "-P", __file__]
    works = shutil.which("unshare") and not subprocess.run([*command, "-c", ""], capture_output=True).returncode
    return command if works else None


def require_only_loopback():
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        sys.exit(f"This program must have only loopback, and it has {interfaces}.")


if __name__ == "__main__":
    require_only_loopback()
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    socket.sethostname("localhost")
    sys.exit(subprocess.run([sys.executable, *sys.argv[1:]]).returncode)
