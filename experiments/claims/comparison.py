"""A comparison's tables, and each of the paper's claims beside what was measured."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import plpo_jax
from experiments.claims.protocol import Options, Protocol, best_rates, tests_of
from plpo_base import require
from plpo_jax import Estimate, Swept
from plpo_jax.cli import main as cli
from plpo_jax.report.comparison import cells
from plpo_jax.report.inference import LEVEL, holm
from plpo_jax.runs import records
from plpo_jax.tables import Table


class Claim(NamedTuple):
    """That one method's figure is above another's."""

    figure: str
    higher: str
    lower: str
    source: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The methods that one paper compares, and what it claims of them."""

    name: str
    methods: tuple[str, ...]
    k: tuple[int, ...]
    """Of pass@k. The first chooses each method's learning rate."""
    figures: tuple[str, ...]
    """The others in its table."""
    claims: tuple[Claim, ...]

    def main(self) -> None:
        """Runs it with the process's arguments, and exits."""
        sys.exit(cli.run(Options, self.run, f"python -m experiments.claims.{self.name}", sys.argv[1:]))

    def samples(self, options: Options) -> int:
        """For each statement of its test."""
        return max(options.samples, *self.k)

    def run(self, options: Options) -> None:
        """Tunes and tests each method, writes and prints the tables, and draws the report."""
        require(options.samples >= self.k[0], f"pass@{self.k[0]} needs at least as many --samples")
        for method in self.methods:
            options.arm(method)  # refuses a budget now, and not after fine-tuning
        out, samples = options.out, self.samples(options)
        protocol = Protocol(options, options.start())
        telling, scores = protocol.require_telling(), protocol.validate(self.methods, self.k[0])
        rates = best_rates(scores)
        runs = protocol.test(rates, samples)

        labels = [*(one.arm for method in self.methods for one in runs if one.arm == method), "Before RL"]
        tests = [*tests_of(runs, *self.methods), protocol.untrained(samples)]
        found = plpo_jax.compare(tests, labels=labels, k=self.k, figures=self.figures)
        tried = [
            [
                method,
                *(f"{own[r][0]:.1%}" if r in own else "failed" for r in options.learning_rates),
                f"{rates[method]:g}",
            ]
            for method, own in scores.items()
        ]
        tuning = Table(
            ["Method", *(f"{rate:g}" for rate in options.learning_rates), "Kept"],
            tried,
            f"Pass@{self.k[0]} on the validation statements, by learning rate. With PLPO, "
            f"{telling['rejection_rate']:.0%} of the samples that have an advantage are rejected, and "
            f"{telling['failed_groups']:.0%} of the groups fail whole.",
        )
        tables = [tuning, found.table(), judged(self.claims, list(self._measured(runs)))]
        records.write_text(out / f"{self.name}.csv", found.csv())
        plpo_jax.write_report([one.run for one in runs] + tests[:-1], out / f"{self.name}-report")
        publish(out / f"{self.name}.md", tables, found.warnings)

    def _measured(self, runs: Sequence[Swept]) -> Iterator[Estimate]:
        for claim in self.claims:
            tests = tests_of(runs, claim.lower, claim.higher)
            yield plpo_jax.compare(tests, k=[1], figures=[claim.figure]).estimates[-1]


def publish(path: Path, tables: Sequence[Table], warnings: Sequence[str] = ()) -> None:
    """Writes them as Markdown, and prints the same."""
    text = "\n".join([*(table.markdown() for table in tables), *(f"Warning: {w}\n" for w in warnings)])
    records.write_text(path, text)
    print(text, end="")


def judged(claims: Sequence[Claim], measured: Sequence[Estimate]) -> Table:
    """Each claim with the estimate of its higher method against its lower. The correction is over the claims."""
    rows = []
    corrected = holm([1.0 if one.p is None else one.p for one in measured])
    for claim, one, p in zip(claims, measured, corrected, strict=True):
        title, *_, difference, shown_p, detectable = cells(one._replace(corrected_p=p))
        verdict = "not shown" if p >= LEVEL else "holds" if (one.difference or 0) > 0 else "reversed"
        rows.append(
            [
                f"{title}: {claim.higher} > {claim.lower}",
                claim.source,
                difference,
                shown_p,
                detectable,
                verdict,
            ]
        )
    caption = (
        "p has Holm's correction over these claims. The intervals and the detectable differences have none."
    )
    return Table(["Claim", "Source", "Difference here", "p", "Detectable", "Verdict"], rows, caption)
