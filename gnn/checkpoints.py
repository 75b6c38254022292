"""Orbax checkpoints. Each has the `latest` state, to resume from, and the `best` variables, to play with."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import orbax.checkpoint as ocp

from gnn.learner import TrainState
from gnn.network import Variables
from plpo_jax.errors import require

VERSION = 1


class Checkpoint(NamedTuple):
    epoch: int
    latest: TrainState
    best: Variables


def save(run: Path, checkpoint: Checkpoint) -> None:
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2, cleanup_tmp_directories=True, enable_async_checkpointing=False
    )
    items = ocp.args.Composite(
        latest=ocp.args.StandardSave(checkpoint.latest._asdict()),
        best=ocp.args.StandardSave(checkpoint.best),
        format=ocp.args.JsonSave({"version": VERSION}),
    )
    with ocp.CheckpointManager(_folder(run), options=options) as manager:
        manager.save(checkpoint.epoch, args=items, force=True)


def restore(run: Path, like: TrainState) -> Checkpoint | None:
    if (epoch := _latest_epoch(run)) is None:
        return None
    latest = TrainState(**_read(run, epoch, "latest", like._asdict()))
    return Checkpoint(epoch, latest, _read(run, epoch, "best", like.variables))


def restore_best(run: Path, like: Variables) -> Variables:
    """`like` needs only shapes and types. This is safe beside a run in progress."""
    epoch = _latest_epoch(run)
    require(epoch is not None, f"{run} has no checkpoint")
    return _read(run, epoch, "best", like)


def _folder(run: Path) -> Path:
    return (run / "checkpoints").resolve()


def _latest_epoch(run: Path) -> int | None:
    return max((int(path.name) for path in _folder(run).glob("*") if path.name.isdigit()), default=None)


def _read(run: Path, epoch: int | None, name: str, like: Any) -> Any:
    here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=here), like)
    options = ocp.CheckpointManagerOptions(read_only=True, create=False)
    with ocp.CheckpointManager(_folder(run), options=options) as manager:
        version = manager.restore(epoch, args=ocp.args.Composite(format=ocp.args.JsonRestore())).format[
            "version"
        ]
        require(
            version == VERSION, f"{run} has checkpoints of format {version}, and this release reads {VERSION}"
        )
        return manager.restore(epoch, args=ocp.args.Composite(**{name: ocp.args.StandardRestore(target)}))[
            name
        ]
