"""The search with no model, with fitted policies and with trained ones, beside Lean's own tactics at equal time."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import plpo_jax
from experiments.developments import prover
from experiments.developments.breakdown import CAUSES, cause_of_loss
from lean_bridge import LeanPool, LeanSettings, Problem
from lean_bridge.development.split import twin_key
from plpo_base import require
from plpo_jax.cli import main
from plpo_jax.proving.policy import TacticPolicy
from plpo_jax.proving.policy.pipeline import VERIFIED_GRIND, chosen, studied
from plpo_jax.proving.policy.stages import is_policy
from plpo_jax.proving.settings import Practising, Studying
from plpo_jax.report.drawing import Curve, curves
from plpo_jax.runs import records
from plpo_jax.runs.jobs import complete
from plpo_jax.tables import markdown

NO_MODEL, FITTED, TRAINED = "Search with no model", "With the fitted policy", "After RL"
TIMES = (1, 2, 3, 5, 10, 20, 30, 60)

Arms = Mapping[str, Sequence[str]]
"""The provers of each row of a table: one, or one for each seed."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Train a policy on `core` for each seed, test all on each set, and print the tables. The same command resumes."""

    out: Path = Path("runs/policy")
    seeds: int = 3
    sets: tuple[str, ...] = ("batteries", "minif2f", "curve", "verina", "core")
    """Only batteries has every seed. curve is the first of its theorems at 60 seconds."""
    counts: tuple[int, ...] = (300, 69, 30, 30, 40)
    """How many theorems of each of those five."""
    tactics: tuple[str, ...] = ("grind", "exact?", "try?")
    """The baselines."""
    batteries: Path | None = None
    """Its built Lake project."""
    minif2f: Path | None = None
    """A file of its problems that elaborate without Mathlib. Those of the split `test` are used."""
    verina: Path | None = None
    """A file of those of Verina's that do."""
    lean_workers: int | None = None


def run(options: Options) -> None:
    """A set whose files are not given is left out."""
    out = options.out
    runs = [out / f"seed-{seed}" for seed in range(options.seeds)]
    for seed, folder in enumerate(runs):
        if len(records.read_rows(folder / "trained" / "metrics.jsonl")) < Practising.iterations:
            source = runs[0] / "data" if seed else "core"
            plpo_jax.train_prover(source, out=folder, seed=seed, lean_workers=options.lean_workers)
    learned = studied(runs[0] / "data", Studying.theorems)
    known, lost = {twin_key(_name(one)) for one in learned}, None
    for name, settings in _sets(options, runs[0]):
        arms, problems = _arms(name, runs, options.tactics), _draw(name, settings)
        rows = prover.measure(
            problems, replace(settings, provers=tuple(p for own in arms.values() for p in own))
        )
        times = {arm: _times(rows, own) for arm, own in arms.items()}
        twins = np.array([bool(one.place) and twin_key(_name(one)) in known for one in problems])
        usable = {
            tactic: sum(row.get("works", 0) for row in rows if row["prover"] == tactic)
            for tactic in options.tactics
        }
        stops = sum("stopped" in row for row in rows)
        print(
            f"## {name}\n\nWhere each tactic is usable: {usable}. Attempts on which Lean stopped: {stops}\n"
        )
        print(table(times, twins) if FITTED in arms else "")
        print(over_time(times, settings.seconds, out / f"{name}.png"), flush=True)
        if name == "batteries":
            lost = (
                [one for one, spent in zip(problems, times[TRAINED][0], strict=True) if spent == np.inf],
                settings.lean,
            )
    if lost:
        print(_breakdown(lost[0], runs[0], lost[1], out / "lost.jsonl"))


def _arms(name: str, runs: Sequence[Path], tactics: Sequence[str]) -> Arms:
    """The tactics come last, since one that has to be killed takes the searches' shared steps with it."""
    runs, stages = runs if name == "batteries" else runs[:1], {FITTED: "fitted", TRAINED: "trained"}
    learned = {arm: [str(run / stage) for run in runs] for arm, stage in stages.items()}
    require(all(is_policy(run) for own in learned.values() for run in own), "a run lacks one of its stages")
    if name == "curve":
        del learned[FITTED]
    return {NO_MODEL: [prover.OURS]} | learned | {f"`{tactic}`": [tactic] for tactic in tactics}


def _draw(name: str, settings: prover.Options) -> list[Problem]:
    """Most held-out theorems of `core` are in two files, so those are drawn evenly."""
    if name == "core":
        return chosen(settings.rows, settings.count)
    return prover.draw(settings.rows, 300, 0, "test" if name == "minif2f" else None)[: settings.count]


def _sets(options: Options, run: Path) -> Iterator[tuple[str, prover.Options]]:
    out, lean = options.out, LeanSettings(lean_workers=options.lean_workers)
    if options.batteries and not (out / "batteries" / "summary.json").exists():
        plpo_jax.extract(options.batteries, out / "batteries", lean=lean)
    batteries = options.batteries and out / "batteries"
    sources = batteries, options.minif2f, batteries, options.verina, run / "data" / "heldout.jsonl"
    for name, rows, count in zip(Options.sets, sources, options.counts, strict=True):
        if rows and name in options.sets:
            yield (
                name,
                prover.Options(
                    rows=rows,
                    out=out / f"{name}.jsonl",
                    count=count,
                    seconds=60 if name == "curve" else 10,
                    # The library's early files import neither `try?` nor what `grind` needs.
                    imports=("Init.Try", *VERIFIED_GRIND) if name == "core" else (),
                    lean=replace(lean, lean_project=options.batteries) if rows == batteries else lean,
                ),
            )


def _name(problem: Problem) -> str:
    return problem.place.name if problem.place else problem.id


def _times(rows: Sequence[records.Row], provers: Sequence[str]) -> np.ndarray:
    """`[provers, problems]` seconds to a proof, and infinity where there is none."""
    return np.array(
        [
            [row["seconds"] if row["proved"] else np.inf for row in rows if row["prover"] == one]
            for one in provers
        ]
    )


def table(times: Mapping[str, np.ndarray], twins: np.ndarray) -> str:
    """The intervals are a paired bootstrap over theorems, at 95%, of the mean over the seeds."""
    proved = {arm: np.isfinite(own).mean(0) for arm, own in times.items()}
    draws = np.random.default_rng(0).integers(len(twins), size=(4000, len(twins)))

    def gain(arm: str, over: str) -> str:
        gains = 100 * (proved[arm] - proved[over])
        low, high = np.percentile(gains[draws].mean(1), [2.5, 97.5])
        return f"{gains.mean():+.1f} ({low:+.1f} to {high:+.1f})"

    def ratio(arm: str) -> str:
        own, other = proved[arm], proved["`try?`"]
        low, high = np.percentile(own[draws].sum(1) / np.maximum(1, other[draws].sum(1)), [2.5, 97.5])
        return f"{own.sum() / max(1, other.sum()):.2f} ({low:.2f} to {high:.2f})"

    lines = [
        [
            arm,
            ", ".join(map(str, np.isfinite(own).sum(1))),
            *(
                f"{proved[arm][part].mean():.1%}" if part.any() else ""
                for part in (twins | True, twins, ~twins)
            ),
            ratio(arm) if arm in (NO_MODEL, FITTED, TRAINED) and "`try?`" in times else "",
            gain(arm, NO_MODEL) if arm in (FITTED, TRAINED) else "",
            gain(arm, FITTED) if arm == TRAINED else "",
        ]
        for arm, own in times.items()
    ]
    shares = ["Share", f"Of the {twins.sum()} with a twin", f"Of the {(~twins).sum()} without"]
    header = [
        "",
        f"Proved, of {len(twins)}",
        *shares,
        "Times `try?`",
        "Points over no model",
        "Over the fitted",
    ]
    return markdown(header, lines)


def over_time(times: Mapping[str, np.ndarray], seconds: float, plot: Path) -> str:
    """Draws the share that is proved against seconds, and gives it as a table."""
    marks = np.array([mark for mark in TIMES if mark <= seconds])
    shares = {arm: (own[..., None] <= marks).mean(1) for arm, own in times.items()}
    drawn = [
        Curve(arm.strip("`"), number, marks, own.mean(0), own.min(0), own.max(0))
        for number, (arm, own) in enumerate(shares.items())
    ]
    if figure := curves(drawn, "Seconds for a theorem", "Proved", percent=True, log_x=True):
        figure.savefig(plot, dpi=150)
    lines = [[arm, *(f"{share:.1%}" for share in own.mean(0))] for arm, own in shares.items()]
    return markdown(["", *(f"{mark} s" for mark in marks)], lines)


def _breakdown(problems: Sequence[Problem], run: Path, lean: LeanSettings, path: Path) -> str:
    policy, by_id = TacticPolicy.open(run), {one.id: one for one in problems}
    with LeanPool(lean) as pool:

        def work(waiting: list[str]) -> Iterator[records.Row]:
            def row(id: str) -> records.Row:
                return {"id": id, "cause": cause_of_loss(by_id[id], pool, policy)}

            return pool.map(row, waiting, lambda id: by_id[id].home)

        rows = complete(path, list(by_id), work, key_of=lambda row: row["id"], title="Following the authors")
        counts = Counter(row["cause"] for row in rows)
    return markdown(
        ["Lost at", "Theorems", "Meaning"], [[name, counts[name], text] for name, text in CAUSES.items()]
    )


if __name__ == "__main__":
    sys.exit(main.run(Options, run, "python -m experiments.developments.policy", sys.argv[1:]))
