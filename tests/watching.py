"""Watching a command's processes from outside."""

import contextlib
import time

import psutil

from plpo_jax.runs.records import read_rows


def wait_until(condition, process=None, seconds=400):
    """Gives the condition's value. The process must stay alive until then."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process is None or process.poll() is None, process.stderr and process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def more_iterations(process, out, count=2):
    target = len(read_rows(out / "metrics.jsonl")) + count
    wait_until(lambda: len(read_rows(out / "metrics.jsonl")) >= target, process)


def descendants(pid, text=""):
    """Those that are alive and have `text` in their command line."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and text in " ".join(process.cmdline()):
                found.append(process)
    return found


def assert_all_end(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert processes
    wait_until(lambda: all(map(has_ended, processes)), seconds=60)


@contextlib.contextmanager
def running(process):
    with process:
        try:
            yield process
        finally:
            process.kill()
