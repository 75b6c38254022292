"""From a sweep's keywords or its file to the runs that it is made of. Every run's settings are checked here."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from plpo_base import BadInput, local, require
from plpo_jax import flags
from plpo_jax.proving import calls
from plpo_jax.proving.attempting import EvalRun
from plpo_jax.proving.runs import TrainRun
from plpo_jax.settings import Numbers, RaySettings
from plpo_jax.task import Task

Values = dict[str, Any]

VERSION = 1
"""Of a sweep's file."""
MOST_RUNS = 1000
LONGEST_FOLDER = 120
NOT_FOR_THE_TEST = ("model", "problems", "split", "temperature", "turns", "repair")
"""An evaluation takes the other settings that its training was given. These would make the arms' tests differ."""


@dataclass(frozen=True, kw_only=True)
class Sweeping(Numbers):
    """How many runs each arm has, and where they run."""

    seeds: int = 3
    """Runs of each arm, with seeds that count up from --seed."""
    parallel: int | None = None
    """Runs at once, each in a process of its own. By default, one for each GPU or Ray node. 0: in this process."""
    gpus_per_run: int = 1
    """Where there are GPUs, how many each run gets."""
    only: int | None = None
    """Do only the run of this number, from 0, and in this process. A job of a Slurm array does so."""

    _positive = "seeds gpus_per_run"


@dataclass(frozen=True, kw_only=True)
class _Own:
    """The settings that are the sweep's, and no run's."""

    out: Path
    seed: int = 0
    sweeping: Sweeping = Sweeping()
    cluster: RaySettings = RaySettings()


@dataclass(frozen=True)
class Job:
    """One seed of one arm: the keywords of `train`, and those of `evaluate` if there is a test."""

    arm: str
    seed: int
    training: Values
    test: Values | None

    @property
    def folder(self) -> Path:
        """The training run's."""
        return self.training["out"]

    @property
    def is_portable(self) -> bool:
        """Whether another process could find its task and its loss."""
        values = (one.get(name) for one in (self.training, self.test or {}) for name in ("task", "loss"))
        return not any(isinstance(value, Task) or str(value).startswith("__main__:") for value in values)


class Plan(NamedTuple):
    """A sweep. Its jobs are in the order of their seeds, so that one which is cut short has compared every arm."""

    out: Path
    sweeping: Sweeping
    cluster: RaySettings
    jobs: list[Job]
    given: Values
    """Its keywords, with those of its file among them."""


def plan(given: Mapping[str, Any]) -> Plan:
    """Raises `BadInput`, before anything is written, if any run could not be made of these keywords."""
    values = _with_config(
        {name: value for name, value in given.items() if name != "config"}, given.get("config")
    )
    shared = dict(values)
    own = flags.build(_Own, {name: shared.pop(name) for name in flags.names(_Own) if name in shared})
    test, test_settings = (
        shared.pop("test", None),
        _mapping(shared.pop("test_settings", None), "test_settings"),
    )
    require(test or not test_settings, "--test-settings needs --test, the problems to evaluate each run on")
    arms = _arms(
        shared.pop("preset", ()), shared.pop("arms", None), shared.pop("grid", None), own.sweeping.seeds
    )
    shared, seeds = _typed(shared), range(own.seed, own.seed + own.sweeping.seeds)

    jobs = []
    for seed, (arm, settings) in itertools.product(seeds, arms.items()):
        place = Path(_folder(arm), f"seed-{seed}")
        training = (
            {"preset": "plpo"} | shared | settings | {"out": own.out / place, "seed": seed, "label": arm}
        )
        if training.get("checkpoints"):
            training["checkpoints"] = f"{str(training['checkpoints']).rstrip('/')}/{place}"
        jobs.append(Job(arm, seed, training, _test(training, test, test_settings) if test else None))
    for job in jobs[: len(arms)]:
        with _within(f"the arm {job.arm}" if len(arms) > 1 else ""):
            _check(job, own)
    return Plan(own.out, own.sweeping, own.cluster, jobs, values)


def read(path: Path) -> Values:
    """A sweep's TOML, JSON or YAML file as keywords, with each value read as its setting needs."""
    values = flags.read_mapping(path)
    with _within(str(path)):
        require(
            values.pop("version", VERSION) in (VERSION, str(VERSION)), "a later release of plpo-jax wrote it"
        )
        require("config" not in values, "it cannot name another config")
        arms, grid, test_settings = (
            _mapping(values.pop(name, None), name) for name in ("arms", "grid", "test_settings")
        )
        found = {
            "arms": {str(arm): _read(TrainRun, _mapping(own, f"the arm {arm}")) for arm, own in arms.items()},
            "grid": {
                name: [from_text(TrainRun, name, one) for one in _many(own)] for name, own in _keys(grid)
            },
            "test_settings": _read(EvalRun, test_settings),
            "preset": [from_text(TrainRun, "preset", one) for one in _many(values.pop("preset", []))],
            "test": from_text(TrainRun, "problems", values.pop("test", None)),
        }
        own = {name: values.pop(name) for name in flags.names(_Own) if name in values}
        return found | _read(_Own, own) | _read(TrainRun, values)


def from_text(group: type, name: str, value: Any) -> Any:
    """One setting's value from a file or a flag."""
    require(not any(isinstance(part, list | dict) for part in _many(value)), f"{name} must not be nested")
    return flags.from_text(group, {name: value})[name]


def _read(group: type, values: Mapping[str, Any]) -> Values:
    return {name: from_text(group, name, value) for name, value in _keys(values)}


def _with_config(values: Values, config: str | Path | None) -> Values:
    """Keywords win over the file, and within its grid and its test settings they do so name by name."""
    stored = read(local(config)) if config else {}
    merged = {
        name: stored.get(name, {}) | dict(_keys(_mapping(values.get(name), name)))
        for name in ("grid", "test_settings")
    }
    merged["grid"] = {
        name: axis
        for name, axis in merged["grid"].items()
        if name not in values or name in dict(_keys(values.get("grid") or {}))
    }
    return stored | values | merged


def _arms(presets: Any, arms: Any, grid: Values, seeds: int) -> dict[str, Values]:
    """Each named arm with each preset and each point of the grid, by its name."""
    presets, named = _many(presets), _mapping(arms, "arms")
    require(all(isinstance(arm, str) and arm.strip() for arm in named), "each of the arms needs a name")
    axes = [[(arm, _typed(dict(_keys(_mapping(own, f"the arm {arm}"))))) for arm, own in named.items()]]
    default = {"preset": presets[0]} if named and len(presets) == 1 else {}
    axes.append([] if default else [(str(preset), _typed({"preset": preset})) for preset in presets])
    for name, values in grid.items():
        require(len(_many(values)), f"the grid has no value for {name}")
        axes.append([_point(name, value) for value in _many(values)])
    axes = [axis for axis in axes if axis] or [[("plpo", {})]]
    count = seeds * math.prod(map(len, axes))
    require(count <= MOST_RUNS, f"this sweep has {count} runs, and the limit is {MOST_RUNS}")

    found: dict[str, Values] = {}
    for parts in itertools.product(*axes):
        arm, names = ", ".join(word for word, _ in parts), [name for _, own in parts for name in own]
        for name in names:
            require(names.count(name) == 1, f"the arm {arm} is given {name} twice")
        require(arm not in found, f"the arm {arm} is given twice")
        found[arm] = default | {name: value for _, own in parts for name, value in own.items()}
    require(
        len({_folder(arm).casefold() for arm in found}) == len(found), "two arms' names differ too little"
    )
    return found


def _point(name: str, value: Any) -> tuple[str, Values]:
    typed = _typed({name: value})
    words = flags.shown(typed[name]).removeprefix("__main__:")
    return words if name == "preset" else f"{name.replace('_', '-')}={words}", typed


def _typed(values: Values) -> Values:
    """Settings of a run, each as its type. A loss is taken by its name, and a task may stay an object."""
    for name in values:
        require(name != "seed", "the seeds are no axis of the grid: give their number as --seeds")
        require(name != "label", "a sweep names its arms itself, or takes their names from `arms`")
        require(name not in (*flags.names(_Own), "config"), f"{name} is the whole sweep's, and no arm's")
    task = {"task": values["task"]} if isinstance(values.get("task"), Task) else {}
    loss = {"loss": calls._importable(values["loss"])} if callable(values.get("loss")) else {}
    return flags.checked(TrainRun, _by_name(values) | loss) | task


def _test(training: Values, test: Any, settings: Values) -> Values:
    for name in ("model", "out", "problems", "generations", "endpoint"):
        require(name not in settings, f"--test-settings cannot give {name}: each run is evaluated on --test")
    require(
        isinstance(test, Task) or not isinstance(training.get("task"), Task),
        "with a Task object to train on, the test must be one too",
    )
    known = set(flags.names(EvalRun)) - set(NOT_FOR_THE_TEST)
    source = {"task": test} if isinstance(test, Task) else flags.checked(EvalRun, {"problems": test})
    name = "test" if isinstance(test, Task) else _folder(Path(test).stem)
    places = {"model": training["out"], "out": training["out"].with_name(f"{training['out'].name}-on-{name}")}
    return {name: value for name, value in training.items() if name in known} | settings | source | places


def _check(job: Job, own: _Own) -> None:
    run = flags.build(TrainRun, _by_name(job.training))
    if job.test:
        with _within("--test-settings"):
            flags.build(EvalRun, _by_name(job.test))
    serving, sweeping = run.serving, own.sweeping
    require(run.problems or run.task, "--problems is required")
    require(
        not run.training.devices.distributed, "a sweep's runs have one host each; leave out --distributed"
    )
    require(
        not serving.vllm_urls or (sweeping.parallel in (0, 1) and sweeping.only is None),
        "runs at once would replace each other's weights on --vllm-urls; give --parallel 1, or --vllm-servers",
    )
    require(not (serving.vllm_servers and own.cluster.ray), "a sweep on --ray cannot launch --vllm-servers")
    require(
        job.is_portable or not (sweeping.parallel or own.cluster.ray),
        "other processes cannot see a Task object, or a loss in __main__. Put it in a module and give its name, "
        "or leave out parallel and ray",
    )


def _by_name(values: Values) -> Values:
    return values | ({"task": calls._name_of(values["task"])} if "task" in values else {})


def _folder(name: str) -> str:
    """The name itself where a folder can have it. Otherwise a digest keeps it apart from others."""
    joined = name.replace(", ", ",").replace(" ", "_")
    safe = re.sub(r"[^\w,=.+-]|^[.-]", "_", joined, flags=re.ASCII)[:LONGEST_FOLDER]
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:6]
    return safe if safe == joined else f"{safe}-{digest}"


def _mapping(value: Any, name: str) -> Values:
    require(not value or isinstance(value, Mapping), f"{name} must map names to values")
    return dict(value or {})


def _keys(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((flags.spelled(str(name)), value) for name, value in values.items())


def _many(value: Any) -> Sequence[Any]:
    is_many = isinstance(value, list | tuple | range) or getattr(
        value, "shape", False
    )  # as NumPy's `logspace` gives
    return value if is_many else [value]


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}" if place else str(error)) from None
