import json
from dataclasses import dataclass
from pathlib import Path

import tyro

from lean_bridge.settings import LeanSettings
from plpo_jax.proving.settings import Extracting


@dataclass(frozen=True, kw_only=True)
class Options:
    """Make a problem of each theorem of a development, and print the counts. The same command again resumes."""

    source: tyro.conf.Positional[str]
    """A built Lake project's folder, or core for the toolchain's Init and Std."""
    out: Path
    """A folder for train.jsonl and heldout.jsonl."""
    extracting: Extracting = Extracting()
    lean_workers: int | None = None
    """How many files to elaborate at once. By default, as many as the cores and the memory allow."""
    lean_memory_gb: float = LeanSettings.lean_memory_gb
    """The memory that Lean may use on one file."""
    import_seconds: float = LeanSettings.import_seconds
    """The time allowed for a file's imports, and again for each 50 KB of it."""


def run(options: Options) -> None:
    from plpo_jax.proving.extraction import extract

    lean = LeanSettings(
        lean_workers=options.lean_workers,
        lean_memory_gb=options.lean_memory_gb,
        import_seconds=options.import_seconds,
    )
    print(json.dumps(extract(options.source, options.out, options.extracting, lean)))
