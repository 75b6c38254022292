"""Settings. Each field is a command-line flag, and defaults to its value in the paper's Table 1."""

from dataclasses import dataclass
from typing import Literal

from plpo_jax.errors import require
from plpo_jax.settings import placement
from vampire_bridge.settings import require_positive


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The network."""

    modules: int = 16
    """Residual modules, of two layers each."""
    channels: int = 64
    hidden: int = 1024
    """Units in the head's hidden layer."""

    def __post_init__(self) -> None:
        require_positive(self, "modules channels hidden")
        require(self.channels % 2 == 0, "--channels must be even: half go along the edges and half against")


@dataclass(frozen=True, kw_only=True)
class Training:
    tau: float = 5.0
    """A sample's target is softmax(tau x values)."""
    emphasis: float = 0.0
    """A sample that rests on n expansions counts n to this power times. The paper counts each once."""
    optimiser: Literal["sgd", "adam"] = "sgd"
    """The paper's SGD has Nesterov momentum. Adam needs far fewer updates."""
    momentum: float = 0.95
    """SGD's."""
    l2: float = 1e-4
    min_learning_rate: float = 1e-4
    max_learning_rate: float = 1e-3
    cycle: int = 20_000
    """Updates in which the learning rate rises and falls again."""
    batch_size: int = 64
    max_batch_nodes: int = 131_072
    """A batch of large graphs ends early at this many nodes, which bounds the memory."""
    validation_share: float = 0.1
    """Of the problems, or of the leaves if there is only one problem."""
    seed: int = 0
    epochs: int = placement(200)
    """Most passes over the samples."""
    patience: int = placement(5)
    """Stop after this many epochs without a lower validation loss."""

    def __post_init__(self) -> None:
        require_positive(self, "tau max_learning_rate cycle batch_size max_batch_nodes epochs patience")
        require_positive(self, "emphasis momentum l2 min_learning_rate seed", or_zero=True)
        require(self.emphasis <= 1, "--emphasis must be at most 1")
        require(self.momentum < 1, "--momentum must be below 1")
        require(0 < self.validation_share < 1, "--validation-share must be between 0 and 1")

    def check_cycle(self) -> None:
        require(
            self.min_learning_rate <= self.max_learning_rate,
            "--min-learning-rate must not be above --max-learning-rate",
        )


@dataclass(frozen=True, kw_only=True)
class Online:
    """Fine-tuning on the policy's own episodes, which the paper does not have."""

    iterations: int = placement(30)
    groups: int = 4
    """Problems drawn in an iteration. Each has a group of episodes, and one update."""
    group_size: int = 12
    k: int = 6
    """The members of the portfolio whose best one is rewarded."""
    episode_steps: int = 10
    learning_rate: float = 3e-4
    """Adam's."""

    def __post_init__(self) -> None:
        require_positive(self, "iterations groups group_size episode_steps learning_rate")

    def check_group(self) -> None:
        require(2 <= self.k <= self.group_size, "--k must be at least 2, and at most --group-size")
