"""How every method is tuned, trained and tested, as two sweeps. The comparisons share their finished runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median_low
from typing import Any

import plpo_jax
from experiments.claims.start import Sizes, Start, extracted, generated, library
from lean_bridge.problem import CORE
from plpo_base import require
from plpo_jax import RunStopped, Swept, flags
from plpo_jax.presets import PRESETS, TINY
from plpo_jax.proving.attempting import EvalRun
from plpo_jax.proving.runs import TrainRun
from plpo_jax.proving.sweeps.plan import NOT_FOR_THE_TEST
from plpo_jax.runs.records import read_rows
from plpo_jax.settings import Numbers

Row = dict[str, Any]

METHODS: dict[str, Row] = {
    "proofaug-plus-pass-at-k": {"preset": "proofaug-plus", "advantage": "pass-at-k"},
    "proofaug-plus-loo-minus-one": {"preset": "proofaug-plus", "advantage": "pass-at-k-loo-minus-one"},
    "t-rl-loo-minus-one": {"preset": "t-rl", "advantage": "pass-at-k-loo-minus-one"},
}
"""Where a method is more than the preset of its name."""
GROUP, UPDATE = 8, 64
"""The samples of a prompt in ProofAug+, and those of an update for every method."""
TUNING_SEED = 1000
"""No run that chose a learning rate is among those that are tested."""


@dataclass(frozen=True, kw_only=True)
class Options(Numbers):
    """Tune each method on some of the training statements, then train it with each seed, and test it once."""

    out: Path = Path("runs/claims")
    """The comparisons may share it, at the same time too. The same command again resumes."""
    theorems: str | None = None
    """Use real theorems: core for those of `plpo demo-core`, or a folder of `plpo extract`. None: generated ones."""
    model: str | None = None
    """The model to start from, with a folder of --theorems."""
    training: Path | None = None
    """A file of more settings for every run, as `plpo train --config` takes."""
    sizes: Sizes = Sizes(statements=600, validation=200, test=600, width=96, layers=3)
    iterations: int = 16
    prompts: int = 40
    """An iteration has 8 samples for each. Where groups are larger, there are as many samples in fewer groups."""
    t_rl_group_size: int = 32
    """Of the methods in T-RL's comparison. Its paper has 32."""
    learning_rates: tuple[float, ...] = (1e-4, 3e-4)
    """Every method is tried with each, and keeps the best on the validation statements."""
    tuning_seeds: int = 1
    seeds: int = 3
    """The table says what difference they can detect. A later command may add more."""
    samples: int = 8
    """For each statement in an evaluation. A test has more where its pass@k needs them."""
    parallel: int | None = None
    """Runs at once, as for `plpo sweep`."""
    ray: str | None = None
    """A cluster for the runs, as for `plpo sweep`."""

    _positive = "iterations prompts t_rl_group_size tuning_seeds samples"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.seeds > 1 and self.learning_rates, "an interval needs two seeds, and tuning a learning rate"
        )
        require(
            (self.theorems in (None, CORE)) != bool(self.model),
            "--model and a folder of --theorems go together",
        )

    def start(self) -> Start:
        """Makes the statements and the starting model, unless they are there."""
        if self.model:
            return extracted(self.out, self.sizes, Path(str(self.theorems)), self.model)
        return (library if self.theorems else generated)(self.out, self.sizes)

    def arm(self, method: str, group: int | None = None) -> Row:
        """The method's settings. Each samples as many responses in an iteration, revisions included."""
        own = METHODS.get(method, {"preset": method})
        preset = PRESETS[own["preset"]]
        group = group or (self.t_rl_group_size if "group_size" in preset else GROUP)
        prompts = GROUP * self.prompts / group / (1 + preset.get("refinement_share", 0))
        require(
            (prompts * preset.get("refinement_share", 1)).is_integer() and UPDATE % group == 0,
            f"{method} cannot divide {GROUP * self.prompts} samples, or an update's {UPDATE}, into its groups of "
            f"{group}; choose another --prompts or --t-rl-group-size",
        )
        return own | {"group_size": group, "prompts": int(prompts), "minibatch": UPDATE // group}


@dataclass(frozen=True)
class Protocol:
    """Trains and evaluates every method alike, from one model and one set of statements."""

    options: Options
    start: Start

    def untrained(self, samples: int) -> Path:
        """The folder of the starting model's test."""
        from filelock import FileLock

        known = set(flags.names(EvalRun)) - set(NOT_FOR_THE_TEST)
        out = self.options.out / f"before-rl-{samples}"
        settings: Row = {name: value for name, value in self.shared().items() if name in known}
        with FileLock(self.options.out / ".before-rl.lock"):
            problems = self.start.folder / "test.jsonl"
            plpo_jax.evaluate(self.start.model, problems=problems, out=out, samples=samples, **settings)
        return out

    def require_telling(self) -> Row:
        """Methods that differ in what they reject or repair are all alike unless both come about."""
        runs = finished(self.tune(["plpo"], [median_low(self.options.learning_rates)]))
        rows = [row for one in runs for row in read_rows(one.run / "metrics.jsonl")]
        found = {name: fmean(row[name] for row in rows) for name in ("rejection_rate", "failed_groups")}
        if not all(found.values()):
            raise RunStopped(f"this setting cannot tell the methods apart. With PLPO, it gives {found}")
        return found

    def validate(self, methods: Sequence[str], k: int) -> dict[str, dict[float, tuple[float, ...]]]:
        """For each method and rate, pass@k and pass@1 on the validation statements. A rate that fails has none."""
        rates = self.options.learning_rates
        runs = self.tune(methods, rates)
        failed = {one.arm for one in runs if one.error}
        scores = dict[str, dict[float, tuple[float, ...]]]()
        for method in methods:
            usable = {_name(method, rate): rate for rate in rates if _name(method, rate) not in failed}
            if not usable:
                raise RunStopped(f"{method} failed at every learning rate")
            found = plpo_jax.compare(tests_of(runs, *usable), k=[k, 1]).estimates
            scores[method] = {
                r: tuple(one.value for one in found if one.arm == arm) for arm, r in usable.items()
            }
        return scores

    def test(self, rates: Mapping[str, float], samples: int) -> list[Swept]:
        """Trains each method at its rate with each seed, and tests it. A failed seed is never just left out."""
        arms = {method: self.options.arm(method) | {"learning_rate": rate} for method, rate in rates.items()}
        return finished(self.sweep("tested", "test", arms, samples, seeds=self.options.seeds))

    def tuning_arms(self, methods: Sequence[str], rates: Sequence[float]) -> dict[str, Row]:
        """Each method at each rate."""
        return {
            _name(m, rate): self.options.arm(m) | {"learning_rate": rate} for m in methods for rate in rates
        }

    def tune(self, methods: Sequence[str], rates: Sequence[float]) -> list[Swept]:
        """Trains those arms with seeds of their own, and evaluates them on the validation statements."""
        arms = self.tuning_arms(methods, rates)
        seeds = {"seed": TUNING_SEED, "seeds": self.options.tuning_seeds}
        return self.sweep("tuning", "validation", arms, self.options.samples, **seeds)

    def sweep(
        self, name: str, split: str, arms: Mapping[str, Row], samples: int, **seeds: Any
    ) -> list[Swept]:
        """Trains the arms in the folder of that name, and evaluates them on that split."""
        options, start = self.options, self.start
        return plpo_jax.sweep(
            out=options.out / name,
            arms=arms,
            model=start.model,
            problems=start.folder / "train.jsonl",
            test=start.folder / f"{split}.jsonl",
            test_settings={"samples": samples},
            parallel=options.parallel,
            ray=options.ray,
            **self.shared() | seeds,
        )

    def shared(self) -> Row:
        """The settings that every run is given."""
        given = flags.from_config(TrainRun, self.options.training) if self.options.training else {}
        require(
            not {"model", "problems", "out", "ray"} & set(given),
            "--training cannot give the inputs, out or ray",
        )
        options, kept = self.options, {"keep_checkpoints": 1, "checkpoint_every": 1000}
        return (
            self.start.settings
            | kept
            | lasting(options.iterations, GROUP * options.prompts // UPDATE)
            | given
        )


def best_rates(scores: Mapping[str, Mapping[float, tuple[float, ...]]]) -> dict[str, float]:
    """Each method's, from what `Protocol.validate` gives."""
    return {method: max(own, key=own.__getitem__) for method, own in scores.items()}


def lasting(iterations: int, updates: int) -> Row:
    """A run's length. Its rate decays to the end, so that its last few batches add little noise to its test."""
    decay = max(1, iterations * updates - TINY["train"]["warmup_steps"])
    return {"iterations": iterations, "decay_steps": decay, "decay_shape": "linear"}


def tests_of(runs: Sequence[Swept], *arms: str) -> list[Path]:
    """The evaluations of these arms, in their order."""
    return [one.test for arm in arms for one in runs if one.arm == arm and one.test]


def _name(method: str, rate: float) -> str:
    return f"{method} at {rate:g}"


def finished(runs: list[Swept]) -> list[Swept]:
    """The runs, unless one has failed."""
    if failed := next((one for one in runs if one.error), None):
        raise RunStopped(f"{failed.run} failed: {failed.error}")
    return runs
