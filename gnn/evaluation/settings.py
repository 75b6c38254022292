"""Settings of the two comparisons."""

from dataclasses import dataclass

from plpo_jax.settings import placement
from vampire_bridge.settings import require_positive


@dataclass(frozen=True, kw_only=True)
class Episodes:
    episodes: int = placement(200)
    """For each problem and policy."""
    steps: int = 10
    """Actions in each."""
    seconds: float = 10.0
    """CPU time for the prover at the end of each."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(self, "episodes seconds")
        require_positive(self, "steps seed", or_zero=True)


@dataclass(frozen=True, kw_only=True)
class Trial:
    easy_seconds: float = 1.0
    """A problem that the prover solves within this CPU time is easy, and is left out."""
    seconds: float = 10.0
    """CPU time for the short baseline and for each member of a portfolio. The long runs get them all."""
    count: int | None = placement(None)
    """Test this many hard problems, drawn at random. By default, all."""

    def __post_init__(self) -> None:
        require_positive(self, "easy_seconds seconds count")
