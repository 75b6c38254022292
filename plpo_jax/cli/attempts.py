"""What `verify` and `repair` share: a file of attempts in, one line of JSON out for each, in order."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.reading import read_attempts
from lean_bridge.reading.attempts import given_id
from lean_bridge.settings import LeanSettings
from plpo_jax import progress
from plpo_jax.cluster.connection import connect
from plpo_jax.settings import RaySettings


@dataclass(frozen=True, kw_only=True)
class AttemptFile:
    file: tyro.conf.Positional[Path]
    """JSON Lines with id, header, statement and response; or rows of `plpo extract`, each with a response."""
    lean: LeanSettings = LeanSettings()
    cluster: RaySettings = RaySettings()

    def print_each(self, title: str, judge: Callable[[LeanPool, Problem, str], dict[str, Any]]) -> None:
        attempts = read_attempts(self.file)
        with (
            connect(self.cluster) as cluster,
            LeanPool(self.lean, cluster.spread if cluster else None) as pool,
            progress.bar(title, len(attempts), keep=False) as advance,
        ):
            results = pool.map(
                lambda attempt: judge(pool, *attempt), attempts, lambda attempt: attempt[0].home
            )
            for (problem, _), result in zip(attempts, results, strict=True):
                print(json.dumps({"id": given_id(problem), **result}, ensure_ascii=False), flush=True)
                advance()
