"""Doing one run of a sweep, and a process that does one after another. Run as a module, it is that process."""

import copy
import gc
import json
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from filelock import FileLock

from lean_bridge.errors import LeanFailure
from lean_bridge.local import default_size
from lean_bridge.settings import LeanSettings
from plpo_base import BadInput
from plpo_jax.errors import RunStopped
from plpo_jax.proving import calls, pools
from plpo_jax.proving.sweeps.plan import Job, Values
from plpo_jax.runs import folder, identity, records
from plpo_jax.task import Task
from plpo_jax.termination import Terminated, Termination

log = logging.getLogger("plpo_jax.proving.sweeps")

_lean_workers = cache(default_size)
"""Counted once, since the pool that a run leaves for the next takes some of the free memory."""


class Failure(NamedTuple):
    """Why a run is not finished."""

    message: str
    is_bad_input: bool = False


def attempt(job: Job, sharing: int = 1) -> Failure | None:
    """Trains and evaluates, from wherever the run has come to. `sharing` runs divide this host's Lean workers."""
    import jax

    try:
        job.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(
            job.folder.with_name(f".{job.folder.name}.lock")
        ):  # another sweep may have this run too
            calls.train(**_ready(job.training, sharing))
            _set_stale_tests_aside(job.folder)
            if job.test:
                calls.evaluate(**_ready(job.test, sharing))
    except (BadInput, FileNotFoundError, RunStopped, LeanFailure) as error:
        return Failure(str(error), isinstance(error, BadInput | FileNotFoundError))
    except (Exception, SystemExit) as error:
        log.exception("%s stopped", job.folder)
        return Failure(f"{type(error).__name__}: {error}")
    finally:
        jax.clear_caches()  # or every run's programs and weights stay in memory
        gc.collect()
    return None


def log_of(job: Job) -> Path:
    """Where a worker keeps what the run prints."""
    return job.folder.with_name(f"{job.folder.name}.log")


def _ready(values: Values, sharing: int) -> Values:
    """A task that has state starts each run as it was given."""
    from plpo_jax.runs import tuning

    task, changed, tuning.runs_at_once = values.get("task"), dict[str, Any](), sharing
    if isinstance(task, Task) and task.state() is not None:
        changed["task"] = copy.deepcopy(task)
    if sharing > 1 and not values.get("lean_workers"):
        whole = _lean_workers(values.get("lean_memory_gb", LeanSettings.lean_memory_gb))
        changed["lean_workers"] = max(1, whole // sharing)
    return values | changed


def _set_stale_tests_aside(run: Path) -> None:
    """Those of a checkpoint that more iterations have since replaced."""
    tests = [file.parent for file in run.parent.glob(f"{run.name}-on-*/{folder.MANIFEST}")]
    weights = identity.describe(model=run).experiment["model"] if tests else None
    for test in tests:
        if folder.read_manifest(test)["experiment"].get("model") != weights:
            test.rename(records.aside(test, run.parent))


class Worker:
    """A process for runs, so that one which crashes takes no other with it. It is replaced after a failure.

    It saves its run and ends when its input closes, which is however this process ends.
    """

    def __init__(self, environment: Mapping[str, str], working_folder: Path, sharing: int) -> None:
        self._environment, self._working_folder, self._sharing = environment, working_folder, sharing
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._closed = threading.Lock(), False

    def do(self, job: Job) -> Failure | None:
        """As `attempt`."""
        process = self._started()
        assert process.stdin and process.stdout
        try:
            pickle.dump((job, self._sharing), process.stdin)
            process.stdin.flush()
            reply = json.loads(process.stdout.readline())
        except (OSError, ValueError):
            status = self._end(process)
            cause = f"got {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
            return Failure(
                f"its process {cause}" + ", perhaps for lack of memory" * (status == -signal.SIGKILL)
            )
        if reply and not Failure(*reply).is_bad_input:
            self._end(process)
        return Failure(*reply) if reply else None

    def stop(self) -> None:
        """Has it save its run and end, and take no other. Any thread may call this."""
        with self._lock, suppress(OSError):
            self._closed = True
            if self._process and self._process.stdin:
                self._process.stdin.close()

    def close(self) -> None:
        """Returns when it has ended."""
        self.stop()
        if process := self._process:
            self._end(process)

    def _started(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise RunStopped("the sweep was stopped")
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                env={**os.environ, **self._environment},
                cwd=self._working_folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the sweep, which then lets each run save itself
            )
            return self._process

    def _end(self, process: subprocess.Popen[bytes]) -> int:
        with suppress(OSError), process:  # closes its pipes
            pass
        status, self._process = process.wait(), None
        return status


def _serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    logging.basicConfig(format="%(message)s")
    for package in ("plpo_jax", "lean_bridge"):
        logging.getLogger(package).setLevel(logging.INFO)
    jobs, termination = queue.Queue[tuple[Job, int]](), Termination()
    with termination.listening(), termination.allowed(), pools.shared():
        threading.Thread(target=_listen, args=(requests, jobs), daemon=True).start()
        while True:
            job, sharing = jobs.get()
            job.folder.parent.mkdir(parents=True, exist_ok=True)
            with log_of(job).open("ab") as file:
                os.dup2(file.fileno(), 1), os.dup2(file.fileno(), 2)
            if failure := attempt(job, sharing):
                log.error("%s", failure.message)
            sys.stdout.flush()
            print(json.dumps(failure), file=replies)


def _listen(requests: BinaryIO, jobs: queue.Queue[tuple[Job, int]]) -> None:
    try:
        with suppress(EOFError):
            while True:
                jobs.put(pickle.load(requests))
    finally:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


if __name__ == "__main__":
    try:
        _serve()
    except Terminated as notice:
        if notice.args:
            log.info("%s", notice)
        sys.exit(128 + signal.SIGTERM)
