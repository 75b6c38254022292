"""Running a sweep's jobs: in this process, in workers on this host's devices, on Ray, or as a Slurm array."""

import hashlib
import json
import logging
import math
import os
import queue
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from plpo_base import BadInput, require
from plpo_jax import flags, hosts, progress
from plpo_jax.cluster.connection import connect
from plpo_jax.errors import RunStopped
from plpo_jax.keywords import SweepKeywords
from plpo_jax.presets import Preset
from plpo_jax.proving import calls, pools
from plpo_jax.proving.sweeps.plan import VERSION, Job, Plan, plan
from plpo_jax.proving.sweeps.worker import Failure, Worker, attempt, log_of
from plpo_jax.runs import folder, identity, records
from plpo_jax.task import Task

log = logging.getLogger(__name__)

Do = Callable[[Job], Failure | None]

INPUTS = ("model", "problems", "mix", "flawed_proofs", "prompt_file", "pass_rates")


class Swept(NamedTuple):
    """One run of a sweep."""

    arm: str
    """Its arm's name, as `compare` shows it."""
    seed: int
    """Its seed."""
    run: Path
    """The folder of its training, which other calls take as a `model`."""
    test: Path | None
    """The folder of its evaluation. None if the sweep has no `test`."""
    error: str | None
    """Why it failed. None if it is finished."""


def sweep(*presets: Preset, **settings: Unpack[SweepKeywords]) -> list[Swept]:
    """Trains each arm of a grid with each seed, and evaluates it, as `plpo sweep` does. The same call again resumes.

    Args:
        *presets: The algorithms. Each is tried with each point of the grid.
        **settings: `out` is the sweep's folder. `grid` maps settings to lists of values, and `arms` maps names to
            settings. `seeds` is the number of runs of each arm. Each is evaluated on the problems `test`, with
            the keywords of `evaluate` in `test_settings`. `config` is a file of all these. Any keyword of `train`
            goes to every run. See `Sweeping` for where the runs go. With a `Task` object, or a loss that is
            defined in a script or a notebook, they take turns in this process.

    Returns:
        Every run, seed by seed. One that failed has an `error`, and has stopped no other.

    Raises:
        BadInput: If a setting must be corrected, or every run was refused.
    """
    planned = _plan(presets, settings)
    jobs, only = planned.jobs, planned.sweeping.only
    require(only is None or only < len(jobs), f"--only must be below {len(jobs)}, the number of runs")
    jobs = jobs if only is None else jobs[only : only + 1]
    content = cache(lambda source: identity.describe(file=source).experiment["file"])
    receipts = {job.folder: _Receipt(job, content) for job in jobs}
    waiting, failures = [job for job in jobs if not receipts[job.folder].is_kept()], dict[Path, Failure]()

    with progress.bar("Sweeping", len(jobs), len(jobs) - len(waiting)) as advance:

        def record(job: Job, failure: Failure | None) -> None:
            if failure:
                failures[job.folder] = failure
                where = f" (see {log_of(job)})" if log_of(job).exists() else ""
                log.warning("%s, seed %d failed: %s%s", job.arm, job.seed, failure.message, where)
            else:
                receipts[job.folder].keep()
            advance(f"{job.arm}, seed {job.seed}")

        if waiting:
            _run(planned, waiting, record)
    if len(failures) == len(jobs) and all(failure.is_bad_input for failure in failures.values()):
        raise BadInput(failures[jobs[0].folder].message)
    errors = {path: failure.message for path, failure in failures.items()}
    return [
        Swept(j.arm, j.seed, j.folder, j.test["out"] if j.test else None, errors.get(j.folder)) for j in jobs
    ]


def slurm_array(*presets: Preset, **settings: Unpack[SweepKeywords]) -> str:
    """Writes a sweep's settings into its folder for a Slurm array, as `plpo sweep --slurm` does. It runs nothing.

    Args:
        *presets: As for `sweep`.
        **settings: As for `sweep`. `parallel` limits how many jobs Slurm runs at once.

    Returns:
        A script for `sbatch`, with one job for each run.

    Raises:
        BadInput: If a setting must be corrected.
    """
    planned = _plan(presets, settings)
    require(
        not planned.cluster.ray and planned.sweeping.only is None, "--slurm cannot go with --ray or --only"
    )
    require(
        all(job.is_portable for job in planned.jobs), "Slurm's jobs need the task and the loss in a module"
    )
    plan(planned.given | {"only": 0})
    text = json.dumps({"version": VERSION} | planned.given, indent=2, default=_as_json) + "\n"
    require(len(text) <= flags.MAX_CONFIG_BYTES, f"the settings take over {flags.MAX_CONFIG_BYTES} bytes")
    # A later sweep in this folder must not change what a waiting job will read.
    config = planned.out / f"sweep-{hashlib.sha256(text.encode()).hexdigest()[:8]}.json"
    records.write_text(config, text)
    at_once = f"%{planned.sweeping.parallel}" if planned.sweeping.parallel else ""
    command = shlex.join([sys.executable, "-m", "plpo_jax", "sweep", f"--config={config}"])
    return (
        "#!/bin/sh\n"
        f"#SBATCH --job-name=plpo-sweep --array=0-{len(planned.jobs) - 1}{at_once}\n"
        "#SBATCH --requeue --signal=B:TERM@300\n"
        f"cd {shlex.quote(str(Path.cwd()))} || exit\n"
        f'exec {command} --only "$SLURM_ARRAY_TASK_ID"\n'
    )


def _plan(presets: Sequence[Preset], settings: Any) -> Plan:
    planned = plan({**settings, **({"preset": list(presets)} if presets else {})})
    require(not planned.out.is_file(), f"{planned.out} is a file, not a folder")
    require(not (planned.out / folder.MANIFEST).exists(), f"{planned.out} is a run; choose another --out")
    return planned


def _as_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return (
        calls._importable(value)
        if callable(value)
        else list(value)
        if isinstance(value, range)
        else str(value)
    )


class _Receipt:
    """Says that a job was finished with these very settings and inputs, so that no process need start to see it."""

    def __init__(self, job: Job, content: Callable[[str], str]) -> None:
        last = job.test["out"] if job.test else job.folder
        self._path = last.with_name(f".{last.name}.done")
        self._results = [job.folder / "metrics.jsonl", *([last / "summary.json"] if job.test else [])]
        self._is_known = job.is_portable
        sources = [(job.test or {}).get("problems"), *map(job.training.get, INPUTS)]
        files = [str(file) for one in sources if one for file in (one if isinstance(one, tuple) else [one])]
        settings = [
            {n: v for n, v in own.items() if not isinstance(v, Task)}
            for own in (job.training, job.test or {})
        ]
        receipt = {"version": VERSION, "settings": settings, "inputs": list(map(content, files))}
        self._text = json.dumps(receipt, sort_keys=True, default=str)

    def is_kept(self) -> bool:
        there = self._is_known and all(path.exists() for path in (self._path, *self._results))
        return there and self._path.read_bytes() == self._text.encode()

    def keep(self) -> None:
        records.write_text(self._path, self._text)


def _run(planned: Plan, jobs: Sequence[Job], record: Callable[[Job, Failure | None], None]) -> None:
    sweeping = planned.sweeping
    if sweeping.parallel == 0 or sweeping.only is not None or not all(job.is_portable for job in jobs):
        with _sharing_compilations(planned.out), pools.shared():
            for job in jobs:
                record(job, attempt(job))
        return
    with ExitStack() as threads, ExitStack() as stack:
        do, count = stack.enter_context(
            (_on_ray if planned.cluster.ray else _on_this_host)(planned, len(jobs))
        )
        pool = threads.enter_context(
            ThreadPoolExecutor(count)
        )  # it is waited for last, once its workers have ended
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        started = {pool.submit(do, job): job for job in jobs}
        for future in as_completed(started):
            record(started[future], future.result())


def _cache_settings(out: Path) -> dict[str, Any]:
    """With these, JAX loads each program that another run has compiled."""
    return {
        "jax_compilation_cache_dir": str(out.resolve() / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }


@contextmanager
def _sharing_compilations(out: Path) -> Iterator[None]:
    """For the runs in this process, unless it has a cache already."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    with ExitStack() as stack:
        if not jax.config.values["jax_compilation_cache_dir"]:
            stack.callback(compilation_cache.reset_cache)
            for name, value in _cache_settings(out).items():
                stack.callback(jax.config.update, name, jax.config.values[name])
                jax.config.update(name, value)
            compilation_cache.reset_cache()
        yield


def _environment(out: Path) -> dict[str, str]:
    """A worker imports what this process would, and shares its compilations with the others."""
    shared = {name.upper(): str(value) for name, value in _cache_settings(out).items()}
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return {name: os.environ.get(name, value) for name, value in shared.items()} | {"PYTHONPATH": path}


@contextmanager
def _on_this_host(planned: Plan, jobs: int) -> Iterator[tuple[Do, int]]:
    """Each worker sees only its own GPUs, since JAX takes most of every one that it can see."""
    gpus, each = hosts.visible_gpus(), planned.sweeping.gpus_per_run
    count = min(jobs, planned.sweeping.parallel or max(1, len(gpus) // each))
    require(
        not gpus or count * each <= len(gpus),
        f"{count} runs at once with --gpus-per-run {each} need {count * each} GPUs, and this host has {len(gpus)}",
    )
    idle = queue.SimpleQueue[Worker]()

    def do(job: Job) -> Failure | None:
        worker = idle.get()
        try:
            return worker.do(job)
        finally:
            idle.put(worker)

    with ExitStack() as closes, ExitStack() as stops:  # all save their runs at the same time
        for number in range(count):
            own = {"CUDA_VISIBLE_DEVICES": ",".join(gpus[number * each :][:each])} if gpus else {}
            worker = closes.enter_context(closing(Worker(_environment(planned.out) | own, Path.cwd(), count)))
            stops.callback(worker.stop)
            idle.put(worker)
        yield do, count


@contextmanager
def _on_ray(planned: Plan, jobs: int) -> Iterator[tuple[Do, int]]:
    """Each actor has a worker, and an equal part of a node's cores. A run whose node is lost resumes on another."""
    with connect(planned.cluster, hosts.visible_gpus()) as cluster:
        import ray

        from plpo_jax.cluster.actor import Actor
        from plpo_jax.cluster.pool import ActorPool

        assert cluster
        gpus = planned.sweeping.gpus_per_run if cluster.has_gpus else 0
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        nodes = [node for node in nodes if node.get("CPU", 0) >= 1 and node.get("GPU", 0) >= gpus]
        require(nodes, "no node of the Ray cluster has a CPU" + f" and {gpus} GPUs" * bool(gpus))
        room = sum(int(node["GPU"]) // gpus if gpus else 1 for node in nodes)
        count = min(jobs, planned.sweeping.parallel or room)
        sharing = math.ceil(count / len(nodes))
        cores = max(1, int(min(node["CPU"] for node in nodes)) // sharing)
        make = partial(Worker, _environment(planned.out), Path.cwd(), sharing)
        start = partial(Actor, make, patience=cluster.patience, num_cpus=cores, num_gpus=gpus)

        def do(job: Job) -> Failure | None:
            try:
                return actors.call(Worker.do, job)
            except RunStopped as error:
                return Failure(str(error))

        with closing(ActorPool(start, count, cluster.patience)) as actors:
            yield do, count
