"""Settings. Each field is a command-line flag, and defaults to the paper's value if it gives one."""

from dataclasses import dataclass
from typing import Literal

from plpo_base import require
from plpo_jax.settings import placement
from vampire_bridge.settings import MAX_SECONDS, require_at_most, require_positive

CANDIDATES = 26
"""How many slices `plans.GRID` offers."""


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The network."""

    modules: int = 16
    """Residual modules, of two layers each."""
    channels: int = 64
    """Features of each node."""
    hidden: int = 1024
    """Units in the head's hidden layer."""

    def __post_init__(self) -> None:
        require_positive(self, "modules channels hidden")
        require_at_most(self, modules=10_000, channels=65_536, hidden=10**6)
        require(self.channels % 2 == 0, "--channels must be even: half go along the edges and half against")


@dataclass(frozen=True, kw_only=True)
class Training:
    """Offline training on UCT's targets."""

    tau: float = 5.0
    """A sample's target is softmax(tau x values)."""
    emphasis: float = 0.0
    """A sample that rests on n expansions counts n to this power times. The paper counts each once."""
    optimiser: Literal["sgd", "adam"] = "sgd"
    """The paper's SGD has Nesterov momentum. Adam needs far fewer updates."""
    momentum: float = 0.95
    """SGD's."""
    l2: float = 1e-4
    """The weight of L2 regularisation."""
    min_learning_rate: float = 1e-4
    """The rate at the start and the end of each cycle."""
    max_learning_rate: float = 1e-3
    """The rate in the middle of each cycle."""
    cycle: int = 20_000
    """Updates in which the learning rate rises and falls again."""
    batch_size: int = 64
    """Graphs in an update."""
    max_batch_nodes: int = 131_072
    """A batch of large graphs ends early at this many nodes, which bounds the memory."""
    validation_share: float = 0.1
    """Of the problems, or of the leaves if there is only one problem."""
    seed: int = 0
    """Of the first weights, the split and the order of the samples, or of the episodes online."""
    epochs: int = placement(200)
    """Most passes over the samples."""
    patience: int = placement(5)
    """Stop after this many epochs without a lower validation loss."""
    checkpoints: str | None = placement(None)
    """Where the checkpoints go: another folder, or a URL such as gs://bucket/run. At first, None means in --out."""

    def __post_init__(self) -> None:
        require_positive(self, "tau max_learning_rate cycle batch_size max_batch_nodes epochs patience")
        require_positive(self, "emphasis momentum l2 min_learning_rate seed", or_zero=True)
        require_at_most(self, emphasis=1, batch_size=10**6, cycle=2**31 - 1, seed=2**63 - 1)
        require(self.momentum < 1, "--momentum must be below 1")
        require(0 < self.validation_share < 1, "--validation-share must be between 0 and 1")

    def for_online(self) -> "Training":
        """The defaults, but for what online fine-tuning takes from these."""
        return Training(seed=self.seed, checkpoints=self.checkpoints)

    def check_cycle(self) -> None:
        """Refuses a least learning rate above the greatest."""
        require(
            self.min_learning_rate <= self.max_learning_rate,
            "--min-learning-rate must not be above --max-learning-rate",
        )


@dataclass(frozen=True, kw_only=True)
class Online:
    """Fine-tuning on the policy's own episodes, which the paper does not have."""

    iterations: int = placement(30)
    """Rounds of play and updates, those before a resume included."""
    groups: int = 4
    """Problems drawn in an iteration. Each has a group of episodes, and one update."""
    group_size: int = 12
    """Episodes on each of those problems."""
    k: int = 6
    """The members of the portfolio whose best one is rewarded."""
    episode_steps: int = 10
    """Actions in each episode."""
    learning_rate: float = 3e-4
    """Adam's."""

    def __post_init__(self) -> None:
        require_positive(self, "iterations groups group_size episode_steps learning_rate")
        require_at_most(self, groups=10_000, group_size=10_000, episode_steps=10_000)

    def check_group(self) -> None:
        """Refuses a portfolio that a group cannot fill."""
        require(2 <= self.k <= self.group_size, "--k must be at least 2, and at most --group-size")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Learning which premises matter."""

    rounds: int = 2
    """Times to train on the proofs so far, and then try each problem that has none."""
    round_seconds: float = 1.0
    """CPU time for each problem in a round."""
    validation: int = 200
    """Problems that no ranker is trained on, to judge them by. At most a quarter of them all are taken."""
    timed: int = 100
    """Of those that have a proof, how many the slices are chosen on."""
    candidates: int = 12
    """Slices to time for each ranker, of 26. More give a stronger portfolio, and take longer to time."""
    slice_seconds: float = 0.5
    """CPU time for each candidate on each of those problems. Four of the later ones get five times as much."""
    modules: int = 3
    """The network's residual modules."""
    channels: int = 32
    """Features of each node."""
    epochs: int = 12
    """Passes over the proofs."""
    seed: int = 0
    """Of the split, the first weights, the order of the proofs and the samples."""

    def __post_init__(self) -> None:
        require_positive(
            self, "round_seconds validation timed candidates slice_seconds modules channels epochs"
        )
        require_positive(self, "rounds seed", or_zero=True)
        require_at_most(self, rounds=1000, candidates=CANDIDATES, modules=100, channels=4096, seed=2**63 - 1)
        require_at_most(self, round_seconds=MAX_SECONDS, slice_seconds=MAX_SECONDS)
        require(self.channels % 2 == 0, "--channels must be even: half go along the edges and half against")


@dataclass(frozen=True, kw_only=True)
class Reinforcement:
    """Improving the premise network with proofs as its reward."""

    iterations: int = 40
    """Each draws eight problems, and a group of samples for each. With 0 there is no tuned ranker."""
    group_size: int = 8
    """Samples for each problem."""
    k: int = 4
    """The samples of which one must lead to a proof."""
    sample_size: int = 32
    """Premises in a sample."""
    reward_strategy: Literal["plain", "goal", "support", "near"] = "goal"
    """The prover's strategy on each sample."""
    reward_seconds: float = 0.125
    """CPU time for the prover on each sample."""
    learning_rate: float = 1e-4
    """Adam's."""

    def __post_init__(self) -> None:
        require_positive(self, "group_size sample_size reward_seconds learning_rate")
        require_positive(self, "iterations", or_zero=True)
        require_at_most(self, group_size=1024, sample_size=128, reward_seconds=MAX_SECONDS)

    def check_group(self) -> None:
        """Refuses a portfolio that a group cannot fill."""
        require(2 <= self.k <= self.group_size, "--k must be at least 2, and at most --group-size")


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """The episodes of a comparison of effort."""

    episodes: int = placement(200)
    """For each problem and policy."""
    steps: int = 10
    """Actions in each."""
    seconds: float = 10.0
    """CPU time for the prover at the end of each."""
    seed: int = 0
    """With the problem and an episode's number, it fixes what that episode selects."""

    def __post_init__(self) -> None:
        require_positive(self, "episodes seconds")
        require_positive(self, "steps seed", or_zero=True)
        require_at_most(self, episodes=10**6, seconds=MAX_SECONDS)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A trial on hard problems."""

    easy_seconds: float = 1.0
    """A problem that the prover solves within this CPU time is easy, and is left out."""
    seconds: float = 10.0
    """CPU time for the short baseline and for each member of a portfolio. The long runs get them all."""
    count: int | None = placement(None)
    """Test this many hard problems, drawn at random. By default, all."""

    def __post_init__(self) -> None:
        require_positive(self, "easy_seconds seconds count")
        require_at_most(self, easy_seconds=MAX_SECONDS, seconds=MAX_SECONDS)
