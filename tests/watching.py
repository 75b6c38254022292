"""Watching a command's processes from outside."""

import contextlib
import time

import psutil

from plpo_jax.runs.records import read_rows


def wait_until(condition, process=None, seconds=120):
    """Gives the condition's value. The process must stay alive until then."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process is None or process.poll() is None, process.stderr and process.stderr.read()
        assert time.monotonic() < deadline, "This would have waited for ever."
        time.sleep(0.01)
    return value


def more_iterations(process, out, count=2):
    target = len(read_rows(out / "metrics.jsonl")) + count
    wait_until(lambda: len(read_rows(out / "metrics.jsonl")) >= target, process, seconds=400)


def descendants(pid, text=""):
    """Those that are alive and have `text` in their command line."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and text in " ".join(process.cmdline()):
                found.append(process)
    return found


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_all_end(processes):
    assert processes
    wait_until(lambda: all(map(is_gone, processes)), seconds=60)


@contextlib.contextmanager
def running(process):
    with process:
        try:
            yield process
        finally:
            process.kill()
