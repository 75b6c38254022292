import pytest

from tests import provers
from vampire_bridge.pool import ProverPool
from vampire_bridge.rules import Rules
from vampire_bridge.settings import Caps


@pytest.fixture(scope="session", params=provers.EACH)
def rules(request):
    """Each real prover that is present."""
    with ProverPool(provers.settings(request.param)) as pool:
        yield Rules(pool, Caps(max_inferences=8))
