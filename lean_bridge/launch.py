"""From settings to a way of starting back ends."""

from collections.abc import Callable
from functools import partial

from lean_bridge import toolchain
from lean_bridge.backend import Backend
from lean_bridge.settings import LeanSettings
from lean_bridge.worker import Worker


def launcher(settings: LeanSettings) -> Callable[[], Backend]:
    """Does the set-up that the settings call for. The result starts one Lean process a call."""
    lean = toolchain.setup()
    return partial(Worker, lean.worker, toolchain.environment(lean.root), settings)
