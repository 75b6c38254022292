"""A comparison's training curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from plpo_jax.report import drawing
from plpo_jax.report.plots import smoothed
from plpo_jax.runs.records import Row

WINDOW = 4


def training(path: Path, methods: Mapping[str, Sequence[Sequence[Row]]]) -> None:
    """The mean over seeds and their range, as a moving mean."""
    with matplotlib.rc_context(drawing.STYLE):
        figure = Figure(figsize=(9, 3.4), layout="constrained")
        panels = {"pass_rate": "Pass@1 of the training samples", "entropy": "Entropy, nats per token"}
        for axes, (key, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            lines = [
                drawing.across(method, colour, [smoothed(rows, key, WINDOW) for rows in seeds])
                for colour, (method, seeds) in enumerate(methods.items())
            ]
            drawing.draw(axes, list(filter(None, lines)), "Iteration", title, percent=key == "pass_rate")
        figure.legend(
            axes.lines, list(methods), loc="outside lower center", ncols=len(methods), frameon=False
        )
        figure.savefig(path, dpi=150)
