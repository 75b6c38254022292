"""Why do pass@k weights lose pass@1, and why does direct replacement vary its tactics?

Each suspect is changed by itself. With k = 1 the same code climbs pass@1, as the other methods do, so if it then
matches them, the code is not the cause. Scale is the size of a group and, in `ideal`, its limit. The method has two
parts, the objective and Eq. 6's baseline, which `loo_minus_one` replaces.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

import plpo_jax
from experiments.claims import ideal, proofaug, t_rl
from experiments.claims.comparison import publish
from experiments.claims.protocol import (
    GROUP,
    UPDATE,
    Options,
    Protocol,
    Row,
    best_rates,
    finished,
    lasting,
    tests_of,
)
from plpo_jax import Swept, advantages
from plpo_jax.cli import main as cli
from plpo_jax.proving import pools
from plpo_jax.report.arms import diversity
from plpo_jax.report.comparison import cells
from plpo_jax.runs import records
from plpo_jax.tables import Table

DISTANCES = (0.5, 2.0)
LONGER = 3
AUTOMATION = "grind"
"""The one tactic of repair that no generated proof has."""


class Variant(NamedTuple):
    """A method with something changed."""

    method: str
    k: int | None = None
    group: int | None = None

    @property
    def name(self) -> str:
        """Of its arm."""
        return self.method + f", k = {self.k}" * bool(self.k) + f", groups of {self.group}" * bool(self.group)

    def arm(self, options: Options, rate: float) -> Row:
        """Its settings."""
        return (
            options.arm(self.method, self.group) | {"learning_rate": rate} | ({"k": self.k} if self.k else {})
        )


_WEIGHTS, _REPAIR = "proofaug-plus-pass-at-k", "proofaug-plus"
PAIRS = {
    t_rl.COMPARISON: [
        (Variant("t-rl"), Variant("grpo")),
        (Variant("t-rl", k=1), Variant("grpo")),
        (Variant("t-rl-loo-minus-one"), Variant("grpo")),
    ],
    proofaug.COMPARISON: [
        (Variant(_WEIGHTS), Variant(_REPAIR)),
        (Variant(_WEIGHTS, k=1), Variant(_REPAIR)),
        (Variant("proofaug-plus-loo-minus-one"), Variant(_REPAIR)),
        (Variant(_WEIGHTS, group=32), Variant(_REPAIR)),
    ],
}


def run(options: Options) -> None:
    """Trains what the comparisons in `--out` have not, and writes and prints the tables."""
    with pools.shared():
        protocol, rows = Protocol(options, options.start()), list[list[str]]()
        for comparison, pairs in PAIRS.items():
            rates = best_rates(protocol.validate(comparison.methods, comparison.k[0]))
            for pair in pairs:
                samples = comparison.samples(options)
                # With k = 1 it climbs what the other does, and so takes the other's rate.
                arms = {one.name: one.arm(options, rates[(pair[1] if one.k else one).method]) for one in pair}
                own = finished(protocol.sweep("tested", "test", arms, samples, seeds=options.seeds))
                found = plpo_jax.compare(tests_of(own, *reversed(arms)), k=[1, 4], figures=["rra"])
                rows.append([*arms, *(cells(one)[4] for one in found.estimates[1::2])])
        samples = proofaug.COMPARISON.samples(options)
        runs = protocol.test({method: rates[method] for method in (_REPAIR, "direct-replacement")}, samples)
        length = lasting(LONGER * options.iterations, GROUP * options.prompts // UPDATE)
        longer = Variant("direct-replacement").arm(options, max(options.learning_rates)) | length
        runs += finished(
            protocol.sweep("tested", "test", {"direct-replacement, longer": longer}, samples, seeds=2)
        )
        start = protocol.untrained(t_rl.COMPARISON.samples(options))
    tables = [
        Table(["Method", "Against", "Pass@1 (ARA)", "Pass@4", "RRA"], rows, "Differences in points."),
        Table(["Advantage", "Distance", "ARA", "RRA", "Pass@4"], _ideally(start), "With exact gradients."),
        Table(
            ["Method", f"Share of {AUTOMATION}", "Diversity", "Without it"], _tactics(runs), "Seeds' means."
        ),
    ]
    publish(options.out / "causes.md", tables)


def _ideally(test: Path) -> Iterator[list[str]]:
    """From the starting model's pass rates. A statement that it never proved stays unproved."""
    groups = [row["samples"] for row in records.read_rows(test / "attempts.jsonl") if row["samples"]]
    passes = np.array([sum(one["solved"] for one in group) for group in groups])
    rates = np.minimum(passes[passes > 0], len(groups[0]) - 0.5) / len(groups[0])

    def shown(own: np.ndarray) -> list[str]:
        return [f"{value * len(rates) / len(groups):.1%}" for value in ideal.figures(own).values()]

    functions: dict[str, Callable[[np.ndarray], object]] = {
        "group-normalised": advantages.group_normalised,
        "pass-at-k": partial(advantages.pass_at_k, k=4),
    }
    yield ["Before", "0", *shown(rates)]
    for name, function in functions.items():
        reached = ideal.trained(ideal.expected_gradient(function, 32), rates, DISTANCES)
        for distance, own in zip(DISTANCES, reached, strict=True):
            yield [name, f"{distance:g}", *shown(own)]


def _tactics(runs: Sequence[Swept]) -> Iterator[list[str]]:
    for arm in dict.fromkeys(one.arm for one in runs):
        counts = list(map(_used, tests_of(runs, arm)))
        others = [own - Counter({AUTOMATION: own[AUTOMATION]}) for own in counts]
        share = fmean(own[AUTOMATION] / max(1, own.total()) for own in counts)
        yield [arm, f"{share:.1%}", *(f"{fmean(map(diversity, part)):.2f}" for part in (counts, others))]


def _used(test: Path) -> Counter[str]:
    samples = (sample for row in records.read_rows(test / "attempts.jsonl") for sample in row["samples"])
    return sum((Counter(sample["tactics"]) for sample in samples if sample["solved"]), Counter())


if __name__ == "__main__":
    sys.exit(cli.run(Options, run, "python -m experiments.claims.causes", sys.argv[1:]))
