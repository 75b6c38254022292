"""Which recipe learns most in the time that `grpo` takes? It is chosen on validation, and then tested once."""

import json
import math
import sys
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import plpo_jax
from experiments.claims.comparison import publish
from experiments.claims.protocol import TUNING_SEED, Options, Protocol, Row, finished, lasting, tests_of
from lean_bridge import LeanSettings, read_problems
from plpo_base import require
from plpo_jax import RunStopped, Swept, flags
from plpo_jax.cli import main as cli
from plpo_jax.presets import PRESETS
from plpo_jax.proving import pools
from plpo_jax.runs import records
from plpo_jax.tables import Table

SAMPLES = 32


class Recipe(NamedTuple):
    """A method with some settings changed. Its length is set so that it takes no longer than `grpo`."""

    method: str
    settings: Row
    length: float = 1
    """As a share of `--iterations`."""
    rate: float = 1
    """As a share of the highest of `--learning-rates`."""

    def arm(self, options: Options) -> Row:
        """Its settings in full."""
        own = options.arm(self.method) | self.settings
        iterations = max(1, round(self.length * options.iterations))
        rate = self.rate * max(options.learning_rates)
        groups = own["prompts"] * (1 + PRESETS[own["preset"]].get("refinement_share", 0))
        return own | lasting(iterations, math.ceil(groups / own["minibatch"])) | {"learning_rate": rate}


_EIGHTS = {"group_size": 8, "prompts": 40, "minibatch": 8}
_FOURS = {"group_size": 4, "prompts": 64, "minibatch": 16}
_BEST_OF_TWO = {"advantage": "pass-at-k-loo-minus-one", "k": 2}
RECIPES = {
    "plpo, groups of 4": Recipe("plpo", _FOURS),
    "plpo, resampling": Recipe("plpo", {"resample": 1}, length=0.6),
    "plpo, best of 2": Recipe("plpo", _BEST_OF_TWO),
    "expert-iteration, groups of 8": Recipe("expert-iteration", _EIGHTS, length=1.25),
    "expert-iteration, groups of 4": Recipe("expert-iteration", _FOURS, length=1.25),
    "expert-iteration, groups of 8, half the rate": Recipe(
        "expert-iteration", _EIGHTS, length=1.25, rate=0.5
    ),
    "plpo, best of 2, half the rate": Recipe("plpo", _BEST_OF_TWO, length=1.25, rate=0.5),
    "grpo, half the rate": Recipe("grpo", {}, rate=0.5),
}
RIVAL = "grpo"


def run(options: Options) -> None:
    """Tries each recipe, tests the best beside the best `grpo`, and writes and prints the tables."""
    require(options.parallel == 0, "runs are timed in this process, on one core: give --parallel 0")
    start = options.start()
    arms = {name: recipe.arm(options) for name, recipe in RECIPES.items()}
    with pools.shared():
        protocol = Protocol(options, start)
        tried = protocol.sweep("recipes", "validation", arms, options.samples, seed=TUNING_SEED, seeds=1)
        for method in (RIVAL, "plpo", "expert-iteration"):
            tried += protocol.tune([method], options.learning_rates)
            arms |= protocol.tuning_arms([method], options.learning_rates)
        scores = {one.arm: _scored(one, options.samples) for one in finished(tried)}
        rival, best = chosen(scores)

        # No run may gain from another's verdicts, or pay for opening the files.
        settings = {name: value for name, value in start.settings.items() if name != "lean_cache"}
        timed = Protocol(options, start._replace(settings=settings))
        given = timed.shared()
        lean = LeanSettings(**{name: given[name] for name in flags.names(LeanSettings) if name in given})
        with pools.for_run(lean, None) as pool:
            list(pool.map(pool.check_problem, read_problems(start.folder / "train.jsonl")))
        pair = {name: arms[name] for name in (rival, best)}
        runs = finished(timed.sweep("timed", "test", pair, SAMPLES, seeds=options.seeds))
    rows = (
        [name, f"{own.seconds:.0f}", f"{own.first:.1%}", f"{own.any:.1%}"] for name, own in scores.items()
    )
    seconds = ([name, f"{fmean(_seconds(one) for one in runs if one.arm == name):.0f}"] for name in pair)
    found = plpo_jax.compare(tests_of(runs, *pair), k=[1, SAMPLES])
    tables = [
        Table(
            ["Recipe", "Seconds", "Pass@1", f"Pass@{options.samples}"], rows, "On the validation statements."
        ),
        found.table(),
        Table(["Tested", "Seconds"], seconds, "Of training, as the seeds' mean."),
    ]
    publish(options.out / "recipe.md", tables, found.warnings)


class Score(NamedTuple):
    """Of one run on the validation statements."""

    seconds: float
    first: float
    """Pass@1."""
    any: float
    """Pass@k with all the samples."""


def chosen(scores: Mapping[str, Score]) -> tuple[str, str]:
    """The best `grpo` by pass@1, and the best other recipe of those that take no longer and prove no fewer."""
    ranked = sorted(scores, key=lambda name: -scores[name].first)
    rival = next(name for name in ranked if name.startswith(RIVAL))
    others, limit = [name for name in ranked if not name.startswith(RIVAL)], scores[rival]
    fit = [name for name in others if scores[name].seconds <= limit.seconds and scores[name].any >= limit.any]
    if not fit:
        raise RunStopped(f"no recipe is both as quick as {rival} and proves as many: {scores}")
    return rival, fit[0]


def _scored(one: Swept, samples: int) -> Score:
    assert one.test
    summary = json.loads((one.test / "summary.json").read_bytes())
    return Score(_seconds(one), summary["pass_at_1"], summary[f"pass_at_{samples}"])


def _seconds(one: Swept) -> float:
    return sum(row["seconds"] for row in records.read_rows(one.run / "metrics.jsonl"))


if __name__ == "__main__":
    sys.exit(cli.run(Options, run, "python -m experiments.claims.recipe", sys.argv[1:]))
