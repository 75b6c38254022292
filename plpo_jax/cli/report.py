from dataclasses import dataclass
from pathlib import Path

import tyro


@dataclass(frozen=True, kw_only=True)
class Options:
    """Compare runs on one self-contained page, and save its plots. A run may still be in progress."""

    runs: tyro.conf.Positional[tuple[Path, ...]]
    """Folders of runs, or folders that hold them. Runs that differ only in their seed are drawn as one band."""
    out: Path
    """A folder for index.html, and for the plots as PDF and PNG."""
    baseline: str | None = None
    """The arm that the others are tested against, by its name in the table. By default, the first."""


def run(options: Options) -> None:
    """Prints the page's path."""
    from plpo_jax.report import write_report

    print(write_report(options.runs, options.out, baseline=options.baseline))
