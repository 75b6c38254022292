"""The page's tables, as rows of text with the header first, and its sample proofs."""

from collections.abc import Callable, Sequence
from pathlib import Path

from plpo_jax.report.runs import Run, Series
from plpo_jax.runs.records import Row

Table = list[list[str]]

FIGURES = {
    "pass_at_1": "Pass@1 (ARA)",
    "rra": "RRA",
    "pass_at_{n}": "Pass@N",
    "refinement": "Refinement",
    "refinement_gain": "Refinement − pass@N",
    "repaired_pass_at_{n}": "Pass@N with repair",
    "entropy": "Entropy",
    "tactics_per_proof": "Tactics per proof",
}
SAMPLES: dict[str, Callable[[Row], bool]] = {
    "Solved": lambda sample: sample["solved"] and "prompt" not in sample,
    "Failed": lambda sample: not sample["solved"] and "replacement" not in sample,
    "Repaired": lambda sample: "replacement" in sample,
    "Solved by a revision": lambda sample: sample["solved"] and "prompt" in sample,
}


def overview(series: Sequence[Series]) -> Table:
    runs = [run for one in series for run in one.runs]
    rows = [[run.name, run.kind, str(run.settings.get("seed", "")), run.progress] for run in runs]
    return [["Run", "Command", "Seed", "Progress"], *rows]


def results(series: Sequence[Series]) -> Table:
    def cell(summary: Row, name: str) -> str:
        key = name.format(n=summary["samples"])
        if summary.get(key) is None:
            return ""
        form = ".2f" if key in ("entropy", "tactics_per_proof") else ".1%"
        return "{}\n{} to {}".format(
            *(format(value, form) for value in (summary[key], *summary["intervals"][key]))
        )

    rows = [
        [
            run.name,
            str(run.summary["problems"]),
            str(run.summary["samples"]),
            *(cell(run.summary, n) for n in FIGURES),
        ]
        for one in series
        for run in one.runs
        if run.summary
    ]
    columns = zip(["Run", "Problems", "N", *FIGURES.values()], *rows, strict=True)
    return [list(row) for row in zip(*(column for column in columns if any(column[1:])), strict=True)]


def differences(series: Sequence[Series]) -> Table:
    """The settings on which the series disagree. An input is shown by its name and its content's digest."""

    def cell(run: Run, name: str) -> str:
        value, source = run.settings.get(name, ""), run.manifest["placement"].get(name)
        return f"{Path(source).name}\n{value}" if str(value).startswith("content ") and source else str(value)

    settings = [one.runs[0].settings for one in series]
    names = [
        name
        for name in dict.fromkeys(name for own in settings for name in own if name != "seed")
        if len({str(own[name]) for own in settings if name in own}) > 1
    ]
    rows = [[name.replace("_", "-"), *(cell(one.runs[0], name) for one in series)] for name in names]
    return [["Setting", *(one.name for one in series)], *rows] if rows else []


def markdown(path: Path) -> Table:
    """The table that a lemma run has published, if it has yet."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [
        line[2:-2].split(" | ") for line in lines if line.startswith("| ") and not line.startswith("| ---")
    ]


def samples(run: Run) -> dict[str, Row]:
    """The first attempt of each sort, with its prompt."""
    attempts = [
        (group, sample)
        for group in run.groups
        for own in (group["samples"], *group.get("revisions", ()))
        for sample in own
    ]
    found = {
        title: next(
            ({"id": group["id"], "prompt": group["prompt"]} | s for group, s in attempts if fits(s)), None
        )
        for title, fits in SAMPLES.items()
    }
    return {title: sample for title, sample in found.items() if sample}
