from collections.abc import Iterator

import pytest

from lean_bridge.pool import LeanPool
from lean_bridge.settings import LeanSettings


@pytest.fixture(scope="session")
def pool() -> Iterator[LeanPool]:
    """Real Lean, installed and built on first use."""
    with LeanPool(LeanSettings(lean_workers=2)) as pool:
        yield pool
