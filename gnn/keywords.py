"""The types of the calls' keywords, for editors and type checkers. The settings classes say what each one means."""

from pathlib import Path
from typing import Literal, TypedDict

from plpo_jax.keywords import RayKeywords
from vampire_bridge.church import Basis, Encoding

Ranker = Literal["portfolio", "neighbours", "network", "tuned"]


class ProverKeywords(TypedDict, total=False):
    """The fields of `vampire_bridge.ProverSettings`."""

    prover: Literal["auto", "vampire", "e"]
    effort: Literal["auto", "perf", "valgrind", "clauses"]
    vampire: str | Path | None
    eprover: str | Path | None
    prover_memory_gb: float
    prover_workers: int | None


class CapsKeywords(TypedDict, total=False):
    """The fields of `vampire_bridge.Caps`."""

    max_clauses: int
    max_inferences: int
    max_symbols: int
    select_axioms: bool


class EpisodeKeywords(TypedDict, total=False):
    """The fields of `vampire_bridge.Episode`."""

    steps: int
    run_seconds: float
    floor: bool
    cut_off: bool


class SearchKeywords(TypedDict, total=False):
    """The fields of `vampire_bridge.Search`."""

    expansions: int
    easy_seconds: float
    exploration: float
    discount: float


class PortfolioKeywords(TypedDict, total=False):
    """The fields of `vampire_bridge.Portfolio`."""

    members: int
    steps: int
    seed: int


class ShapeKeywords(TypedDict, total=False):
    """The fields of `gnn.Shape`."""

    modules: int
    channels: int
    hidden: int


class TrainingKeywords(TypedDict, total=False):
    """The fields of `gnn.Training`."""

    tau: float
    emphasis: float
    optimiser: Literal["sgd", "adam"]
    momentum: float
    l2: float
    min_learning_rate: float
    max_learning_rate: float
    cycle: int
    batch_size: int
    max_batch_nodes: int
    validation_share: float
    seed: int
    epochs: int
    patience: int
    checkpoints: str | None


class OnlineKeywords(TypedDict, total=False):
    """The fields of `gnn.Online`."""

    iterations: int
    groups: int
    group_size: int
    k: int
    episode_steps: int
    learning_rate: float


class SelectionKeywords(TypedDict, total=False):
    """The fields of `gnn.Selection`."""

    rounds: int
    round_seconds: float
    validation: int
    timed: int
    candidates: int
    slice_seconds: float
    modules: int
    channels: int
    epochs: int
    seed: int


class ReinforcementKeywords(TypedDict, total=False):
    """The fields of `gnn.Reinforcement`."""

    iterations: int
    group_size: int
    k: int
    sample_size: int
    reward_strategy: Literal["plain", "goal", "support", "near"]
    reward_seconds: float
    learning_rate: float


class EpisodesKeywords(TypedDict, total=False):
    """The fields of `gnn.Episodes`."""

    episodes: int
    steps: int
    seconds: float
    seed: int


class TrialKeywords(TypedDict, total=False):
    """The fields of `gnn.Trial`."""

    easy_seconds: float
    seconds: float
    count: int | None


class ProvingKeywords(ProverKeywords, CapsKeywords, RayKeywords, total=False):
    """What every call that runs a prover takes."""

    config: str | Path | None


class CollectKeywords(ProvingKeywords, EpisodeKeywords, SearchKeywords, total=False):
    """What `gnn.collect` takes."""


class TrainKeywords(ProvingKeywords, ShapeKeywords, TrainingKeywords, OnlineKeywords, total=False):
    """What `gnn.train` takes."""

    scale: Literal["paper", "tiny"]
    online: str | Path | None


class PlayingKeywords(ProvingKeywords, total=False):
    """What every call that plays with a policy takes."""

    policy: str | Path | None


class DeriveKeywords(PlayingKeywords, total=False):
    """What `gnn.derive` takes."""

    steps: int
    seed: int


class ProveKeywords(PlayingKeywords, PortfolioKeywords, total=False):
    """What `gnn.prove` and `gnn.prove_all` take."""

    seconds: float
    premises: str | Path | None
    ranker: Ranker
    lemma_share: float | None
    proof: bool
    only: str | Path | None
    out: str | Path | None


class PremisesKeywords(ProvingKeywords, SelectionKeywords, ReinforcementKeywords, total=False):
    """What `gnn.premises` takes."""

    only: str | Path | None
    used: str | Path | None


class DemoPremisesKeywords(ProvingKeywords, SelectionKeywords, ReinforcementKeywords, total=False):
    """What `gnn.demo_premises` takes."""

    theorems: int
    heldout: int
    seconds: float


class CompareKeywords(PlayingKeywords, EpisodesKeywords, total=False):
    """What `gnn.compare` takes."""

    online: str | Path | None


class EvaluateKeywords(PlayingKeywords, TrialKeywords, PortfolioKeywords, total=False):
    """What `gnn.evaluate` takes."""

    online: str | Path | None


class DemoKeywords(CollectKeywords, ShapeKeywords, TrainingKeywords, total=False):
    """What `gnn.demo` takes."""

    episodes: int


class ChurchKeywords(TypedDict, total=False):
    """What `gnn.church` takes."""

    numerals: int | list[int] | tuple[int, ...]
    basis: Basis
    encoding: Encoding
