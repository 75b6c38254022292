"""Collecting, training and comparing, as the demo and the three experiments all do."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnn.cli import collect, compare, train
from gnn.cli.inputs import Proving
from gnn.evaluation.settings import Episodes
from gnn.settings import Online, Shape, Training
from vampire_bridge.settings import Episode, Search

log = logging.getLogger(__name__)

SMALL_DATA = train.TINY | {"tau": 40, "emphasis": 1, "patience": 15, "epochs": 25}
"""For a few hundred samples: targets close to the best action, and time for a noisy validation loss to fall."""


@dataclass(frozen=True, kw_only=True)
class Pipeline(Proving):
    out: Path
    """The same command again resumes."""
    episode: Episode = Episode()
    search: Search = Search()
    shape: Shape = Shape()
    training: Training = Training()

    @property
    def shared(self) -> dict[str, Any]:
        return {"provers": self.provers, "caps": self.caps, "cluster": self.cluster}

    def claim(self, kind: str) -> AbstractContextManager[None]:
        """Keeps other experiments out of the folder. Each stage checks its own settings."""
        from plpo_jax.runs import folder, identity

        return folder.claim(self.out, kind, identity.describe())

    def learn(self, problems: Sequence[Path]) -> Path:
        """Leaves the data set in `data`, and gives the folder of the policy."""
        self.training.check_cycle()
        data, policy = self.out / "data", self.out / "policy"
        collecting = collect.Options(
            problems=tuple(problems), out=data, episode=self.episode, search=self.search, **self.shared
        )
        log.info("Collected %(samples)d samples from %(searched)d problems", collect.execute(collecting))
        train.execute(train.Options(data=data, out=policy, shape=self.shape, training=self.training))
        return policy

    def fine_tune(self, policy: Path, tuning: Online) -> Path:
        """Online, on the problems of `learn`."""
        runs: dict[str, Any] = {"data": self.out / "data", "online": policy, "out": self.out / "online"}
        train.execute(train.Options(**runs, tuning=tuning, training=self.training, **self.shared))
        return runs["out"]

    def compare(
        self, problems: Sequence[Path], policy: Path, name: str, episodes: int, online: Path | None = None
    ) -> compare.Comparison:
        """Under the limits that the search had."""
        playing = Episodes(
            episodes=episodes,
            steps=self.episode.steps,
            seconds=self.episode.run_seconds,
            seed=self.training.seed,
        )
        return compare.execute(
            compare.Options(
                problems=tuple(problems),
                policy=policy,
                online=online,
                out=self.out / name,
                playing=playing,
                **self.shared,
            )
        )
