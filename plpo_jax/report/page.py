"""Putting the page together. Its template and its tables escape every value, and it has no script and no link out."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import matplotlib

from plpo_base import BadInput, local, require, written_whole
from plpo_jax.report import arms, comparison, drawing, plots, tables
from plpo_jax.report.runs import Run, Series, find, paths
from plpo_jax.runs.records import Row
from plpo_jax.tables import Table

MARK = '<meta name="generator" content="plpo report">'


@dataclass
class Section:
    """The part of the page for one kind of run."""

    title: str
    tables: dict[str, Table] = field(default_factory=dict)
    images: list[tuple[str, str]] = field(default_factory=list)
    """Captions and data URIs."""
    samples: dict[str, dict[str, Row]] = field(default_factory=dict)
    note: str = ""
    warnings: Sequence[str] = ()


def write_report(
    runs: str | Path | Iterable[str | Path], out: str | Path, *, baseline: str | None = None
) -> Path:
    """Compares runs on one self-contained page, as `plpo report` does. A run may still be in progress.

    Args:
        runs: One or more folders, each a run or a folder that holds runs. Runs that differ only in their seed
            are drawn as one band.
        out: A folder for `index.html`, and for each plot as PDF and PNG under `plots`. It is made if need be.
        baseline: The name of the arm that the others are tested against. By default, the first.

    Returns:
        The path of `index.html`.

    Raises:
        BadInput: If a folder holds no run, the baseline is no arm, or `out` has an `index.html` that is not a report.
    """
    return write(find(paths(runs)), local(out), baseline=baseline)


def write(series: Sequence[Series], out: Path, *, baseline: str | None = None) -> Path:
    """As `write_report`, for runs that have been found already."""
    index = out / "index.html"
    require(
        not index.exists() or MARK.encode() in index.read_bytes(),
        f"{index} exists and is not a report; choose another --out",
    )
    series = _with_arms(series)
    if baseline is not None:
        comparison.require_arm(baseline, comparison.with_results(series)[0])
    (out / "plots").mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(drawing.STYLE):
        sections = list(_sections(series, out / "plots", baseline))
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True
    )
    with written_whole(index) as file:
        file.write(template.render(sections=sections).encode(errors="replace").decode())
    return index


def _with_arms(series: Sequence[Series]) -> list[Series]:
    """Names the training runs and the evaluations as `plpo compare` does."""
    kinds = ([one for one in series if one.kind == kind] for kind in ("train", "eval"))
    named = {one.runs[0]: one for own in kinds for one in arms.named(own)}
    return [named.get(one.runs[0], one) for one in series]


def _sections(series: Sequence[Series], folder: Path, baseline: str | None) -> Iterator[Section]:
    def of_kind(*kinds: str) -> list[Series]:
        return [one for one in series if one.kind in kinds]

    def section(title: str, own: Sequence[Series], drawn: Iterable[plots.Plot], **more: Table) -> Section:
        shown = {**more, "Settings that differ": tables.differences(own)}
        samples = {one.runs[0].name: found for one in own if (found := tables.samples(one.runs[0]))}
        return Section(title, shown, list(_save(drawn, folder)), samples)

    compared, warnings = comparison.with_results(series)
    if len(compared) > 1:
        yield _compared(compared, warnings, baseline)
    yield Section("Runs", {"": tables.overview(series), "Library versions": tables.versions(series)})
    if own := of_kind("eval"):
        results = {"Each figure, over its 95% interval": tables.results(own)}
        yield section("Evaluation", own, plots.evaluation(own), **results)
    if own := of_kind("train"):
        yield section("Training", own, plots.training(own))
    if own := of_kind("sft"):
        yield section("Fine-tuning", own, plots.fitting(own, "fine-tuning", "Nats per token"))
    if own := of_kind("prover train"):
        yield section(
            "Search policies, trained on Lean's verdicts",
            own,
            (plot._replace(name=f"search-{plot.name}") for plot in plots.training(own)),
        )
    if own := of_kind("prover sft"):
        drawn = plots.fitting(own, "search-policies-fitted", "Cross-entropy from the authors' steps")
        yield section("Search policies, fitted to the authors' steps", own, drawn)
    if own := of_kind("lemmas train"):
        yield section("Lemma policies", own, plots.fitting(own, "lemma-policies", "KL from UCT's targets"))
    if own := of_kind("lemmas train --online"):
        yield section("Lemma policies, fine-tuned online", own, plots.online(own))
    runs = [run for one in series for run in one.runs]
    yield from _published("Lemma guidance", [run for run in runs if run.kind.startswith("lemmas")])
    yield from _published("Other results", [run for run in runs if not run.kind.startswith("lemmas")])


def _compared(series: Sequence[Series], warnings: Sequence[str], baseline: str | None = None) -> Section:
    """For a narrow screen, each interval goes under its value, and the caption stays out of the table's scroll."""
    try:
        found = comparison.of_arms(series, warnings, baseline=baseline)
    except BadInput as error:
        return Section("Arms", warnings=[f"They cannot be compared: {error}."])
    header, *rows = table = found.table()
    stacked = ([*row[:3], *(cell.replace(" (", "\n").removesuffix(")") for cell in row[3:])] for row in rows)
    return Section("Arms", {"": Table(header, stacked)}, note=table.caption, warnings=found.warnings)


def _published(title: str, runs: Sequence[Run]) -> Iterator[Section]:
    """The tables and plots that the runs made themselves."""
    if shown := {run: table for run in runs if (table := tables.published(run))}:
        files = [(run.name, path) for run in shown for path in sorted(run.path.glob("*.png"))]
        images = [(name, _uri("png", path.read_bytes())) for name, path in files]
        yield Section(title, {run.name: table for run, table in shown.items()}, images)


def _save(drawn: Iterable[plots.Plot], folder: Path) -> Iterator[tuple[str, str]]:
    for name, caption, figure in drawn:
        if figure:
            vector = io.BytesIO()
            figure.savefig(
                vector, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
            )
            figure.savefig(folder / f"{name}.pdf")
            figure.savefig(folder / f"{name}.png", dpi=200)
            yield caption, _uri("svg+xml", vector.getvalue())


def _uri(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
