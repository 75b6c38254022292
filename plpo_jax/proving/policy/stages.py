"""The folders that `plpo train-prover` leaves."""

from pathlib import Path

from plpo_base import require
from plpo_jax.runs import layout

FORMAT = 2
"""Of a policy: its features, its network and its menus' patterns."""
WHOLE, FITTED, TRAINED = "train-prover", "prover sft", "prover train"
"""The kinds of run: the command's, and those of the folders `fitted` and `trained` in it."""


def is_policy(run: str | Path | None) -> bool:
    """Whether this is such a folder, and so no language model."""
    path = Path(run or "").expanduser()
    return bool(run) and (path / layout.MANIFEST).exists() and _kind(path) in (WHOLE, FITTED, TRAINED)


def latest(run: Path) -> Path:
    """The folder of the last stage that has weights."""
    require(is_policy(run), f"{run} is not a run of `plpo train-prover`")
    if _kind(run) != WHOLE:
        return run
    done = [
        run / name for name in ("fitted", "trained") if layout.saved_in(layout.checkpoints_of(run / name))
    ]
    require(done, f"{run} has no policy yet. Let `plpo train-prover` go on")
    return done[-1]


def _kind(run: Path) -> str:
    return str(layout.read_manifest(run)["kind"])
