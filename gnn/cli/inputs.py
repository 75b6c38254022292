"""The options that the lemma commands share, and opening what they name."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from gnn.settings import Shape
from plpo_jax import progress
from plpo_jax.cluster.connection import connect
from plpo_jax.errors import require
from plpo_jax.runs import identity
from plpo_jax.runs.identity import Description
from plpo_jax.settings import RaySettings
from vampire_bridge.clauses import ClauseSet
from vampire_bridge.errors import Unsupported
from vampire_bridge.pool import ProverPool
from vampire_bridge.problems import Problem, find_problems, read_problem
from vampire_bridge.rules import Policy, Rules, uniform
from vampire_bridge.settings import Caps, Episode, ProverSettings

log = logging.getLogger(__name__)

INHERITED = ("prover", "max_clauses", "max_inferences", "max_symbols")
"""Settings that pass from a data set to the policy trained on it, and on to the commands that use it."""
TRAINED_ON = "problems.json"
ONLINE = "lemmas train --online"


class Loaded(NamedTuple):
    problem: Problem
    clauses: ClauseSet


@dataclass(frozen=True, kw_only=True)
class Proving:
    config: Path | None = None
    """A TOML, JSON or YAML file of settings, named as the flags are. Flags override it."""
    provers: ProverSettings = ProverSettings()
    caps: Caps = Caps()
    cluster: RaySettings = RaySettings()

    @contextmanager
    def open(self) -> Iterator[Rules]:
        with (
            connect(self.cluster) as cluster,
            ProverPool(self.provers, cluster.spread if cluster else None) as pool,
        ):
            yield Rules(pool, self.caps)

    def describe(self, rules: Rules, *settings: Any, **inputs: Path | None) -> Description:
        """Records what `auto` came to, so that a resume never mixes provers or measures of effort."""
        description, prover = (
            identity.describe(self.provers, self.caps, *settings, **inputs),
            rules.pool.prover,
        )
        found = {"prover": prover.dialect.name, "prover_version": prover.version, "effort": prover.meter.name}
        return inherit(description, found, found)


@dataclass(frozen=True, kw_only=True)
class Playing(Proving):
    policy: Path | None = None
    """A run of `plpo lemmas train`, whose prover and caps become the defaults. Without one, play is uniform."""

    def presets(self) -> dict[str, Any]:
        experiment = read_experiment(self.policy, "lemmas train", ONLINE) if self.policy else None
        return {name: experiment[name] for name in INHERITED} if experiment else {}

    def open_policy(self) -> Policy:
        if self.policy is None:
            return uniform
        from gnn.policy import open_policy

        return open_policy(self.policy)


@dataclass(frozen=True, kw_only=True)
class Comparing(Playing):
    online: Path | None = None
    """A run of `plpo lemmas train --online`, to compare as well. Without --policy, it sets the defaults."""

    def presets(self) -> dict[str, Any]:
        return Playing(policy=self.policy or self.online).presets()

    def open_policies(self) -> dict[str, Policy]:
        named = {name: replace(self, policy=run).open_policy() for name, run in self._runs().items()}
        return {"random": uniform} | named

    def trained_on(self) -> set[str]:
        """The digests of the problems that a policy was trained or validated on."""
        return {
            digest for run in self._runs().values() for digest in json.loads((run / TRAINED_ON).read_bytes())
        }

    def _runs(self) -> dict[str, Path]:
        if self.online:
            read_experiment(self.online, ONLINE)
        return {name: run for name, run in (("learned", self.policy), ("online", self.online)) if run}


def read_experiment(run: Path, *kinds: str) -> dict[str, Any]:
    """The settings of a stored run of one of these kinds, with the older value of each that it lacks."""
    from plpo_jax.runs.folder import read_manifest

    manifest = read_manifest(run)
    require(
        manifest["kind"] in kinds, f"{run} is a run of `plpo {manifest['kind']}`, not of `plpo {kinds[0]}`"
    )
    return identity.stored_settings(manifest, _older_values())


def inherit(description: Description, source: Mapping[str, Any], names: Iterable[str]) -> Description:
    """A copy with these settings of another run, or of the prover that was found."""
    older = _older_values()
    for name in names:
        description = description.including(name, source[name], older=older[name])
    return description


def _older_values() -> dict[str, Any]:
    """Of every setting that one lemma run takes from another."""
    return identity.older_values(ProverSettings, Caps, Episode, Shape) | {"prover_version": identity.UNKNOWN}


def load(sources: Sequence[Path], rules: Rules) -> list[Loaded]:
    """Each distinct problem, in the order of their paths. One that is unsupported is skipped, with its reason."""

    def load_one(path: Path) -> Loaded | Unsupported:
        try:
            problem = read_problem(path)
            return Loaded(problem, rules.clausify(problem))
        except Unsupported as reason:
            return reason

    require(sources, "name at least one problem file or folder")
    paths, loaded, skipped = find_problems(sources), [], []
    with progress.bar("Clausifying", len(paths), keep=False) as advance:
        for result in rules.pool.each(load_one, paths):
            if isinstance(result, Loaded):
                loaded.append(result)
            else:
                skipped.append(str(result))
            advance()
    require(loaded, min(skipped, default=""))
    for reason in sorted(skipped):
        log.warning("Skipped: %s", reason)
    loaded.sort(key=lambda one: one.problem.path)
    return list({one.problem.digest: one for one in loaded}.values())
