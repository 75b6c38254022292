"""Orbax checkpoints. Each has `weights`, `optimiser` and a JSON `progress`, and restores on any mesh."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from plpo_jax.errors import RunStopped, require
from plpo_jax.learner.steps import State, Steps

VERSION = 1


class Checkpoints:
    def __init__(self, folder: Path, *, keep: int | None = None) -> None:
        """Keeps the latest `keep`. With None it only reads, which is safe beside a run in progress."""
        self._folder = folder.resolve()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=keep,
            read_only=keep is None,
            create=keep is not None,
            cleanup_tmp_directories=keep is not None,
            enable_async_checkpointing=False,  # the next update overwrites the weights in place
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    @property
    def latest(self) -> int | None:
        return self._manager.latest_step()

    def save(self, iteration: int, state: State, progress: dict[str, Any], previous: Any = None) -> None:
        """`previous` is the trained weights of the iteration before, when they sample the next batch."""
        items = ocp.args.Composite(
            weights=ocp.args.StandardSave(state.trained),
            optimiser=ocp.args.StandardSave({"moments": state.optimiser, "nonfinite": state.nonfinite}),
            progress=ocp.args.JsonSave({"version": VERSION, **progress}),
            **({} if previous is None else {"previous": ocp.args.StandardSave(previous)}),
        )
        try:
            self._manager.save(iteration, args=items, force=True)
        except (OSError, ValueError) as error:  # TensorStore's errors are ValueErrors
            for partial in self._folder.glob(f"{iteration}.*"):
                shutil.rmtree(partial, ignore_errors=True)
            code = re.search(r"os_error_code='(\d+)'", str(error))
            cause = os.strerror(int(code[1])) if code else error
            raise RunStopped(
                f"cannot write checkpoint {iteration} in {self._folder}: {cause}. The earlier ones are intact. "
                "Make room, and run the same command to resume"
            ) from None

    def restore(self, steps: Steps) -> tuple[State | None, dict[str, Any]]:
        """The latest state, laid out for `steps`, and its progress. (None, {}) if there is no checkpoint."""
        if self.latest is None:
            return None, {}
        progress = self._progress(self.latest)
        target = _target(steps)
        rest = self._item(
            self.latest, "optimiser", {"moments": target.optimiser, "nonfinite": target.nonfinite}
        )
        return State(
            self._item(self.latest, "weights", target.trained), rest["moments"], rest["nonfinite"]
        ), progress

    def previous(self, steps: Steps) -> Any:
        """What was saved with the latest as `previous`, or None."""
        if self.latest is None or not (self._folder / str(self.latest) / "previous").exists():
            return None
        return self._item(self.latest, "previous", _target(steps).trained)

    def weights(self, iteration: int, target: Any) -> Any:
        """The trained weights alone. `target` is a tree of `jax.ShapeDtypeStruct` with shardings."""
        self._progress(iteration)
        return self._item(iteration, "weights", target)

    def close(self) -> None:
        self._manager.close()

    def _item(self, iteration: int, name: str, target: Any) -> Any:
        items = ocp.args.Composite(**{name: ocp.args.StandardRestore(target)})
        return self._manager.restore(iteration, args=items)[name]

    def _progress(self, iteration: int) -> dict[str, Any]:
        progress = self._manager.restore(iteration, args=ocp.args.Composite(progress=ocp.args.JsonRestore()))[
            "progress"
        ]
        version = progress.pop("version")
        require(version == VERSION, f"{self._folder} has format {version}, and this release reads {VERSION}")
        return progress


def _target(steps: Steps) -> State:
    return jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        steps.state_shapes,
        steps.state_layout,
    )
