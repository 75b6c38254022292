"""The Lean pool of a run. Runs that follow one another can share it, with its imports, open files and verdicts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from lean_bridge.pool import LeanPool
from lean_bridge.settings import LeanSettings

_kept: ContextVar[list[LeanPool] | None] = ContextVar("kept", default=None)
"""Within `shared`, the pool of the last run, if it ended well."""


@contextmanager
def shared() -> Iterator[None]:
    """Within this, a run takes over the pool of the one before if their Lean settings are the same. It may nest."""
    if _kept.get() is not None:
        yield
        return
    kept: list[LeanPool] = []
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
        for pool in kept:
            pool.close()


@contextmanager
def for_run(settings: LeanSettings, spread: Callable[..., Any] | None) -> Iterator[LeanPool]:
    """A pool on a cluster ends with its run. So does that of a run which fails, as proofs may still be in it."""
    kept = None if spread else _kept.get()
    if kept and kept[0].settings != settings:
        kept.pop().close()
    pool = kept.pop() if kept else _on_the_leader(settings, spread)
    try:
        yield pool
    except BaseException:
        pool.close()
        raise
    if kept == []:
        kept.append(pool)
    else:
        pool.close()


class _Elsewhere:
    """The checkers of a host that is not the leader, which judges nothing."""

    size = 1

    def call(self, *_: Any) -> Any:
        raise AssertionError("only the leader runs Lean")

    def close(self) -> None:
        pass


def _on_the_leader(settings: LeanSettings, spread: Callable[..., Any] | None) -> LeanPool:
    """The other hosts install, build and start no Lean. If the leader cannot, they all get its error."""
    from plpo_jax import hosts

    made: list[LeanPool] = []
    hosts.on_leader(lambda: made.append(LeanPool(settings, spread)))
    return made[0] if made else LeanPool(settings, lambda *_, **__: _Elsewhere())
