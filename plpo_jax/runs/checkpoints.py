"""A language model's checkpoints. Each has `weights`, `optimiser` and `progress`, and restores on any mesh."""

from pathlib import Path
from typing import Any, NamedTuple

import jax

from plpo_base import naming
from plpo_jax import hosts
from plpo_jax.learner.steps import State, Steps
from plpo_jax.models import hugging_face
from plpo_jax.models.hugging_face import Model
from plpo_jax.runs import folder
from plpo_jax.runs.store import Store


class Restored(NamedTuple):
    """What a run goes on from. A new run has nothing."""

    state: State | None
    progress: dict[str, Any]
    previous: Any


class Checkpoints(Store):
    """The store of a run of `train` or `fine_tune`."""

    def save(self, iteration: int, state: State, progress: dict[str, Any], previous: Any = None) -> None:
        """`previous` is the trained weights of the iteration before, when they sample the next batch."""
        self.write(iteration, _trees(state) | ({} if previous is None else {"previous": previous}), progress)

    def resume(self, steps: Steps) -> Restored:
        """All of the newest checkpoint that is intact, laid out for `steps`."""
        return self.resume_as(_target(steps))

    def resume_as(self, target: State) -> Restored:
        """The same, in the shapes and the layout of a state."""

        def read(number: int) -> Restored:
            weights, rest = (self.read(number, *item) for item in _trees(target).items())
            previous = self.read(number, "previous", target.trained) if self.has(number, "previous") else None
            return Restored(
                State(weights, rest["moments"], rest["nonfinite"]), self.progress(number), previous
            )

        return self.newest(read) or Restored(None, {}, None)

    def restore(self, steps: Steps) -> tuple[State | None, dict[str, Any]]:
        """The latest state, laid out for `steps`, and its progress. (None, {}) if there is no checkpoint."""
        return self.resume(steps)[:2]

    def previous(self, steps: Steps) -> Any:
        """What was saved with the latest as `previous`, or None."""
        if self.latest is None or not self.has(self.latest, "previous"):
            return None
        return self.read(self.latest, "previous", _target(steps).trained)


def keep_base(run: Path, model: Model, steps: Steps) -> None:
    """Adapters are of no use without their model, so a LoRA run keeps one that is nowhere else on disk."""
    base = run / folder.BASE
    if steps.settings.lora_rank and model.source is None and not hosts.on_leader(base.exists):
        with naming(base):
            hugging_face.export(base, model.config, model.tokenizer, model.load(steps.policy.mesh))


def _trees(state: State) -> dict[str, Any]:
    return {"weights": state.trained, "optimiser": {"moments": state.optimiser, "nonfinite": state.nonfinite}}


def _target(steps: Steps) -> State:
    return jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        steps.state_shapes,
        steps.state_layout,
    )
