"""A network namespace that has only loopback, and what its processes listen on and try to reach."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

UNSHARE = ["unshare", "--map-root-user", "--net"]
PREFIX = [*UNSHARE, sys.executable, __file__]
"""Runs the command that follows, with the same process id, in a namespace of its own."""


def can(*command):
    try:
        return subprocess.run([*command, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


needed = pytest.mark.skipif(not can(*UNSHARE), reason="this user cannot make a network namespace")


def listening(pid):
    """The addresses that TCP sockets listen on in the namespace of that process."""
    found = set()
    for family, name in ((socket.AF_INET, "tcp"), (socket.AF_INET6, "tcp6")):
        path = Path(f"/proc/{pid}/net/{name}")
        for line in path.read_text().splitlines()[1:] if path.exists() else []:
            _, local, _, state, *_ = line.split()
            if state == "0A":
                words = bytes.fromhex(local.partition(":")[0])
                packed = b"".join(words[i : i + 4][::-1] for i in range(0, len(words), 4))
                found.add(socket.inet_ntop(family, packed).removeprefix("::ffff:"))
    return found


def attempts_to_leave(pid):
    """The kernel counts each packet or connection for which it had no route."""
    names, values = (line.split() for line in Path(f"/proc/{pid}/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


if __name__ == "__main__":
    SET_FLAGS, UP = 0x8914, 1
    fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
    os.execvp(sys.argv[1], sys.argv[1:])
