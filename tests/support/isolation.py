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


def run_isolated(*arguments, env, timeout=250, cwd=None):
    """Skips the test, and starts nothing, if this machine gives no such namespace."""
    import pytest

    from tests.support.programs import ENVIRONMENT

    python = [*_UNSHARE, *(["--map-root-user"] if os.geteuid() else []), sys.executable, "-P", __file__]
    if not shutil.which("unshare") or subprocess.run([*python, "-c", ""], capture_output=True).returncode:
        pytest.skip("This machine gives no network namespace that has only loopback")
    options = {"env": os.environ | ENVIRONMENT | env, "cwd": cwd, "timeout": timeout}
    done = subprocess.run([*python, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]


def require_only_loopback():
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        sys.exit(f"This program must have only loopback, and it has {interfaces}.")


if __name__ == "__main__":
    require_only_loopback()
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    socket.sethostname("localhost")
    sys.exit(subprocess.run([sys.executable, *sys.argv[1:]]).returncode)
