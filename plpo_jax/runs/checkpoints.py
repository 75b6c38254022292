"""A language model's checkpoints. Each has `weights`, `optimiser` and `progress`, and restores on any mesh."""

from typing import Any

import jax

from plpo_jax.learner.steps import State, Steps
from plpo_jax.runs.store import Store


class Checkpoints(Store):
    def save(self, iteration: int, state: State, progress: dict[str, Any], previous: Any = None) -> None:
        """`previous` is the trained weights of the iteration before, when they sample the next batch."""
        self.write(iteration, _trees(state) | ({} if previous is None else {"previous": previous}), progress)

    def restore(self, steps: Steps) -> tuple[State | None, dict[str, Any]]:
        """The latest state, laid out for `steps`, and its progress. (None, {}) if there is no checkpoint."""
        if self.latest is None:
            return None, {}
        weights, rest = (self.read(self.latest, *item) for item in _trees(_target(steps)).items())
        return State(weights, rest["moments"], rest["nonfinite"]), self.progress(self.latest)

    def previous(self, steps: Steps) -> Any:
        """What was saved with the latest as `previous`, or None."""
        if self.latest is None or not self.has(self.latest, "previous"):
            return None
        return self.read(self.latest, "previous", _target(steps).trained)


def _trees(state: State) -> dict[str, Any]:
    return {"weights": state.trained, "optimiser": {"moments": state.optimiser, "nonfinite": state.nonfinite}}


def _target(steps: Steps) -> State:
    return jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        steps.state_shapes,
        steps.state_layout,
    )
