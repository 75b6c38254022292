"""The arms of an experiment: what each is called, and what each of its seeds scored."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from plpo_base import require
from plpo_jax.presets import PRESETS
from plpo_jax.report.runs import Run, Series, within
from plpo_jax.runs import identity
from plpo_jax.runs.records import Row, read_rows

MOST_SETTINGS = 4
"""In an arm's name."""
LAST_SHARE = 10
"""A run with no evaluation is judged by the last 1 in 10 of its iterations."""
PROBLEMS = ("problems", "split", "task", "task_content", "holdout")
"""The settings that say which problems a run has."""


def named(series: Sequence[Series]) -> list[Series]:
    """Gives each a label of its own: its preset or the label that it was trained with, and what else sets it apart."""
    runs = [one.runs[0] for one in series]
    one_head = len(set(map(_head, runs))) == 1

    def name(run: Run) -> str:
        settings = [f"{key.replace('_', '-')}={run.shown(key)}" for key in _telling(run, runs)]
        head = "" if one_head and settings and not run.label else _head(run)
        return ", ".join(
            filter(None, [head, *settings[:MOST_SETTINGS], "…" * (len(settings) > MOST_SETTINGS)])
        )

    names = list(map(name, runs))
    names = [
        own if own and names.count(own) == 1 else one.folders for one, own in zip(series, names, strict=True)
    ]
    names = [own + f" #{number}" * (names.count(own) > 1) for number, own in enumerate(names, 1)]
    return [replace(one, label=own) for one, own in zip(series, names, strict=True)]


def labelled(series: Sequence[Series], folders: Sequence[Path], labels: Sequence[str]) -> list[Series]:
    """The runs in each folder under that folder's label. Folders with the same label make one arm."""
    require(len(labels) == len(folders), f"--labels needs one for each of the {len(folders)} folders")
    require(all(label.strip() for label in labels), "--labels must not be empty")
    places = sorted(zip((path.resolve() for path in folders), labels, strict=True))
    require(len(dict(places)) == len(set(places)), "--labels gives one folder two labels")
    label_of = {path: label for place, label in places for path in within(place)}  # an inner folder's wins
    arms = {label: list[Run]() for label in labels}
    for run in (run for one in series for run in one.runs):
        arms[label_of[run.path]].append(run)
    return [Series(runs, label) for label, runs in arms.items() if runs]


def _head(run: Run) -> str:
    if run.origin.kind == "eval":
        return run.shown("eval_generations" if run.choices.get("eval_generations") else "model")
    return run.label or _preset(run) or "sft" * (run.origin.kind == "sft")


def _preset(run: Run) -> str:
    return str(run.origin.manifest.get("notes", {}).get("preset", ""))


def _telling(run: Run, runs: Sequence[Run]) -> list[str]:
    """The settings that differ under one head, and those that differ between heads and that no head implies."""
    alike = [other for other in runs if _head(other) == _head(run)]
    kin = [] if run.label else [o for o in runs if o.origin.kind == run.origin.kind and not o.label]
    presets: dict[Any, Row] = PRESETS
    defaults = run.origin.manifest.get("older", {})
    implied = {name: defaults.get(name) for other in kin for name in presets.get(_preset(other), {})}
    implied |= presets.get(_preset(run), {})
    if run.origin.kind == "eval":
        implied = {name: run.choices.get(name) for name in ("model", "eval_generations")}
    return [
        name
        for name, value in _with_length(run).items()
        if not name.endswith("task_content") and "pipeline " not in name
        if _varies(name, alike) or (_varies(name, kin) and (name, value) not in implied.items())
    ]


def _with_length(run: Run) -> Row:
    return run.choices | ({"iterations": run.planned} if run.planned else {})


def _varies(name: str, runs: Iterable[Run]) -> bool:
    return len({str(_with_length(run).get(name, identity.UNKNOWN)) for run in runs} - {identity.UNKNOWN}) > 1


class Tally(NamedTuple):
    """The attempts at one problem, with one sampling seed."""

    number: int
    text: Hashable
    """Its id and its prompt, by which it is known among other sets of problems."""
    samples: int
    solved: int


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one seed of an arm scored: in its evaluations, or else on its held-out problems, or else in training."""

    runs: Sequence[Run]
    """The evaluations of one model, or one run of `plpo train`."""

    @property
    def origin(self) -> Run:
        """The run that made the model, if there is one."""
        return self.runs[0].origin

    @property
    def is_from_training(self) -> bool:
        """Whether it has nothing but the pass rate of its training samples."""
        return self.runs[0].kind == "train" and not self.runs[0].held_out

    @property
    def problems(self) -> set[str]:
        """For each run, a text that is equal for another whose problems are the same, in the same order."""
        return {str([run.manifest["experiment"].get(name) for name in PROBLEMS]) for run in self.runs}

    @cached_property
    def summaries(self) -> list[Row]:
        """The figures of each run as a whole."""
        run = self.runs[0]
        if self.is_from_training:
            last = run.metrics[-math.ceil(len(run.metrics) / LAST_SHARE) :]
            names = {"pass_at_1": "pass_rate"} | {name: name for name in ("reward", "entropy")}
            return [{figure: row.get(name) for figure, name in names.items()} for row in last]
        summaries = [run.held_out[-1]] if run.kind == "train" else [run.summary for run in self.runs]
        varied = {"tactic_diversity": diversity(self._attempts[1])} if self.tallies else {}
        return [summary | varied for summary in summaries]

    @property
    def tallies(self) -> list[Tally]:
        """Empty if the attempts were not kept."""
        return self._attempts[0]

    @property
    def spent(self) -> int | None:
        """The responses that its training had sampled by then. None if it was not trained by RL."""
        run = self.origin
        if run.kind != "train":
            return None
        last = run.held_out[-1]["iteration"] if run in self.runs and run.held_out else len(run.metrics)
        return round(sum(count for iteration, count in run.costs("samples").items() if iteration <= last))

    @cached_property
    def _attempts(self) -> tuple[list[Tally], Counter[str]]:
        """Tactics count only in the proofs that pass, since a failure's nonsense would pass for variety."""
        tallies, tactics = list[Tally](), Counter[str]()
        for run in () if self.is_from_training else self.runs:
            folder = (
                run.path / f"heldout/{run.held_out[-1]['iteration']:06}" if run.kind == "train" else run.path
            )
            for row in read_rows(folder / "attempts.jsonl", ["index", "id", "prompt", "samples"]):
                solved = [sample for sample in row["samples"] if sample["solved"]]
                text = hash((row["id"], row["prompt"]))
                tallies += (
                    [Tally(row["index"], text, len(row["samples"]), len(solved))] if row["samples"] else []
                )
                for sample in solved:
                    tactics.update(sample.get("tactics", {}))
        return tallies, tactics


def diversity(tactics: Counter[str]) -> float:
    """The number of tactics in effective use: the exponential of their entropy. 0 if there are none."""
    shares = [count / tactics.total() for count in tactics.values()]
    return math.exp(-sum(share * math.log(share) for share in shares)) if shares else 0.0


def outcomes(arm: Series) -> list[Outcome]:
    """One for each trained model, or for each evaluation of a model that is no run, in the order of their seeds."""
    models: dict[Path, list[Run]] = {}
    for run in sorted(arm.runs, key=lambda run: run.origin.settings.get("seed", 0)):
        models.setdefault(run.origin.path, []).append(run)
    return list(map(Outcome, models.values()))
