"""Putting the page together. Its template escapes every value, and it has no script and no link out."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import matplotlib

from plpo_jax.errors import require
from plpo_jax.report import drawing, plots, tables
from plpo_jax.report.runs import Series
from plpo_jax.report.tables import Table
from plpo_jax.runs.records import Row

MARK = '<meta name="generator" content="plpo report">'


@dataclass
class Section:
    title: str
    tables: dict[str, Table] = field(default_factory=dict)
    images: list[tuple[str, str]] = field(default_factory=list)
    """Captions and data URIs."""
    samples: dict[str, dict[str, Row]] = field(default_factory=dict)


def write(series: Sequence[Series], out: Path) -> Path:
    index = out / "index.html"
    require(
        not index.exists() or MARK.encode() in index.read_bytes(),
        f"{index} exists and is not a report; choose another --out",
    )
    (out / "plots").mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(drawing.STYLE):
        sections = list(_sections(series, out / "plots"))
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True
    )
    index.write_text(template.render(sections=sections), encoding="utf-8", errors="replace")
    return index


def _sections(series: Sequence[Series], folder: Path) -> Iterator[Section]:
    def of_kind(*kinds: str) -> list[Series]:
        return [one for one in series if one.kind in kinds]

    def section(title: str, own: Sequence[Series], drawn: Iterable[plots.Plot], **more: Table) -> Section:
        shown = {**more, "Settings that differ": tables.differences(own)}
        samples = {one.runs[0].name: found for one in own if (found := tables.samples(one.runs[0]))}
        return Section(title, shown, list(_save(drawn, folder)), samples)

    yield Section("Runs", {"": tables.overview(series)})
    if own := of_kind("eval"):
        results = {"Each figure, over its 95% interval": tables.results(own)}
        yield section("Evaluation", own, plots.evaluation(own), **results)
    if own := of_kind("train"):
        yield section("Training", own, plots.training(own))
    if own := of_kind("sft"):
        yield section("Fine-tuning", own, plots.fitting(own, "fine-tuning", "Nats per token"))
    if own := of_kind("lemmas train"):
        yield section("Lemma policies", own, plots.fitting(own, "lemma-policies", "KL from UCT's targets"))
    if own := of_kind("lemmas train --online"):
        yield section("Lemma policies, fine-tuned online", own, plots.online(own))
    if runs := [run for one in of_kind("lemmas compare", "lemmas eval") for run in one.runs]:
        images = [
            (run.name, _uri("png", p.read_bytes())) for run in runs for p in sorted(run.path.glob("*.png"))
        ]
        yield Section(
            "Lemma guidance", {run.name: tables.markdown(run.path / "table.md") for run in runs}, images
        )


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
