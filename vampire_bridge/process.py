"""One subprocess under limits on CPU time and memory, which a busy machine does not tighten."""

import contextlib
import os
import selectors
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from plpo_base import naming
from vampire_bridge.errors import ProverFailure

POLL_SECONDS = 0.1
TICK_SECONDS = 0.01
"""The kernel reports CPU time in steps of this."""
RELIST_SECONDS = 1.0
STALL_SECONDS = 120.0
"""A process that uses no CPU for this long has hung."""
MAX_OUTPUT_BYTES = 64_000_000

Limit = Literal["time", "memory"]


@dataclass(frozen=True)
class Finished:
    """How a process ended."""

    code: int
    output: str
    """Standard output and standard error together."""
    seconds: float
    """CPU time, that of its children included."""
    limit: Limit | None
    """The limit that it passed. Its code and output then mean nothing."""


class Group:
    """A process group whose members end with this process, however it ends: by SIGKILL too.

    Its leader is a shell that waits for its input to close, and then kills the group. Ctrl-C at a terminal does not
    reach the members, so no prover's last words can be taken for its answer.
    """

    def __init__(self) -> None:
        command = ["/bin/sh", "-c", "trap '' HUP INT TERM; read -r line; kill -s KILL 0"]
        self._leader = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
        self.id = self._leader.pid

    def close(self) -> None:
        """Kills every member."""
        self._leader.communicate(b"\n")


def run(
    command: Sequence[str],
    text: str,
    *,
    seconds: float,
    memory_gb: float,
    stop: threading.Event | None = None,
    group: Group | None = None,
) -> Finished:
    """Runs the command with `text` as its input, in the `group`. Setting `stop` ends it with a `ProverFailure`."""
    with naming(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as source:
        source.write(text.encode())
        source.seek(0)
        with naming(Path(command[0])):
            child = subprocess.Popen(
                command,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=group.id if group else None,
            )
    watch = _Watch(child.pid, seconds, memory_gb, stop)
    try:
        output, limit = _read(child, watch)
    except BaseException:
        watch.kill()
        child.wait()
        raise
    if limit:
        watch.kill()
    _, status, usage = os.wait4(child.pid, 0)  # `Popen.wait` would discard the CPU time
    child.returncode = os.waitstatus_to_exitcode(status)
    spent = max(usage.ru_utime + usage.ru_stime, watch.spent)
    if not limit and spent > seconds and child.returncode >= 0:
        limit = "time"  # it finished between two polls
    return Finished(child.returncode, output.decode(errors="replace"), spent, limit)


class _Watch:
    """Follows a process and its descendants: schedules fork, and so does perf."""

    def __init__(self, pid: int, seconds: float, memory_gb: float, stop: threading.Event | None):
        self.spent = 0.0
        self._pid, self._seconds, self._memory_gb, self._stop = pid, seconds, memory_gb, stop
        self._progressed = self._listed = self._polled = time.monotonic()
        self._known = [psutil.Process(pid)]

    def passed_limit(self) -> Limit | None:
        if self._stop and self._stop.is_set():
            raise ProverFailure("the run was stopped")
        spent, memory = self._usage()
        # Finding descendants reads every process of the machine, so it can wait while a lone process is busy.
        now = time.monotonic()
        busy, self._polled = spent - self.spent > (now - self._polled) / 4, now
        if not busy or len(self._known) > 1 or now > self._listed + RELIST_SECONDS:
            self._known, self._listed = self._family(), now
            spent, memory = self._usage()
        if spent > self.spent:
            self.spent, self._progressed = spent, time.monotonic()
        elif time.monotonic() > self._progressed + STALL_SECONDS:
            raise ProverFailure(f"the prover hung: it used no CPU for {STALL_SECONDS:g} s")
        return "time" if spent >= self._seconds else "memory" if memory > self._memory_gb * 1e9 else None

    def pause(self) -> float:
        """Until the next poll. On one core a process cannot pass its limit sooner, so a short run ends on time."""
        return min(POLL_SECONDS, max(self._seconds - self.spent, TICK_SECONDS))

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            psutil.Process(self._pid).suspend()  # so that it forks no more
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _usage(self) -> tuple[float, float]:
        spent = memory = 0.0
        for process in self._known:
            with contextlib.suppress(psutil.Error):
                spent += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        return spent, memory

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self._pid)
            return [process, *process.children(recursive=True)]
        return []


def _read(child: subprocess.Popen[bytes], watch: _Watch) -> tuple[bytearray, Limit | None]:
    assert child.stdout
    output, due = bytearray(), time.monotonic() + watch.pause()
    with child.stdout as pipe, selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while len(output) <= MAX_OUTPUT_BYTES:
            if selector.select(max(due - time.monotonic(), 0)):
                if not (chunk := os.read(pipe.fileno(), 1 << 16)):
                    return output, None
                output += chunk
            if time.monotonic() >= due:
                if limit := watch.passed_limit():
                    return output, limit
                due = time.monotonic() + watch.pause()
    return output, "memory"
