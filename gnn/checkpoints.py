"""A policy's checkpoints. Each has the `latest` state, to resume from, and the `best` variables, to play with."""

from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import jax

from gnn.learner import TrainState
from gnn.network import Variables
from plpo_jax.errors import require
from plpo_jax.runs.store import Store, saved_in


class Checkpoint(NamedTuple):
    epoch: int
    latest: TrainState
    best: Variables


def save(run: Path, checkpoint: Checkpoint) -> None:
    with closing(Store(run / "checkpoints", keep=2)) as store:
        store.write(checkpoint.epoch, {"latest": checkpoint.latest._asdict(), "best": checkpoint.best}, {})


def restore(run: Path, like: TrainState) -> Checkpoint | None:
    if not (saved := saved_in(run / "checkpoints")):
        return None
    latest = TrainState(**_read(run, saved[-1], "latest", like._asdict()))
    return Checkpoint(saved[-1], latest, _read(run, saved[-1], "best", like.variables))


def restore_best(run: Path, like: Variables) -> Variables:
    """`like` needs only shapes and types. This is safe beside a run in progress."""
    saved = saved_in(run / "checkpoints")
    require(saved, f"{run} has no checkpoint")
    return _read(run, saved[-1], "best", like)


def _read(run: Path, epoch: int, name: str, like: Any) -> Any:
    here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=here), like)
    with closing(Store(run / "checkpoints")) as store:
        return store.read(epoch, name, target)
