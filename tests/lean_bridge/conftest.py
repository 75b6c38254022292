"""Fixtures. The REPL's tests need a built checkout of it, named by $PLPO_TEST_REPL."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from lean_bridge.pool import LeanPool
from lean_bridge.settings import LeanSettings


@pytest.fixture(scope="session")
def repl_pool() -> Iterator[LeanPool]:
    checkout = os.environ.get("PLPO_TEST_REPL")
    if not checkout:
        pytest.skip("$PLPO_TEST_REPL does not name a built checkout of the community REPL")
    with LeanPool(LeanSettings(lean_workers=1, lean_repl=Path(checkout))) as pool:
        yield pool


@pytest.fixture(scope="session", params=["pool", "repl_pool"], ids=["worker", "repl"])
def lean(request) -> LeanPool:
    """A pool with the default limits, on each back end in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def lean_with(lean) -> Iterator[Callable[..., LeanPool]]:
    """Makes pools of one process with other settings, on each back end in turn."""
    with contextlib.ExitStack() as pools:
        yield lambda **changes: pools.enter_context(
            LeanPool(replace(lean.settings, lean_workers=1, **changes))
        )


@pytest.fixture
def saved(tmp_path):
    def save(content, name="rows.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save
