import json
import logging
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

import tyro

from gnn.cli.inputs import INHERITED, ONLINE, TRAINED_ON, Proving, inherit, read_experiment
from gnn.settings import Online, Shape, Training
from plpo_jax.errors import require
from vampire_bridge.dataset import TREES, Searched, read_dataset
from vampire_bridge.environment import Environment
from vampire_bridge.settings import Episode

log = logging.getLogger(__name__)

TINY = {
    "modules": 4,
    "channels": 32,
    "hidden": 128,
    "tau": 10,
    "emphasis": 0.75,
    "optimiser": "adam",
    "min_learning_rate": 5e-4,
    "max_learning_rate": 5e-3,
    "cycle": 200,
    "batch_size": 16,
}


@dataclass(frozen=True, kw_only=True)
class Options(Proving):
    """Train the policy, and print its best epoch's metrics. The same command again resumes."""

    data: tyro.conf.Positional[Path]
    """The folder that `plpo lemmas collect` wrote."""
    out: Path
    """The run's folder, which other commands take as a --policy."""
    scale: Literal["paper", "tiny"] = "paper"
    """tiny takes the demo's network and optimiser."""
    shape: Shape = Shape()
    training: Training = Training()
    online: Path | None = None
    """Fine-tune this trained policy by playing the data set's problems. Only then does the prover run."""
    tuning: Online = Online()

    def presets(self) -> dict[str, Any]:
        collected = read_experiment(self.data, "lemmas collect")
        inherited = {name: collected[name] for name in (*INHERITED, "effort")}
        return inherited | (TINY if self.scale == "tiny" else {})


def run(options: Options) -> None:
    if options.online and (options.shape, replace(options.training, seed=0)) != (Shape(), Training()):
        log.warning(
            "With --online the network is the policy's, and of offline training's settings only --seed counts"
        )
    print(json.dumps(execute(options)))


def execute(options: Options) -> dict[str, Any]:
    options.training.check_cycle()
    require(
        options.online or options.tuning == Online(),
        "--iterations, --learning-rate and the other settings of fine-tuning need --online. "
        "Offline training has --epochs and --max-learning-rate",
    )
    collected, dataset = read_experiment(options.data, "lemmas collect"), read_dataset(options.data)
    require(dataset, f"{options.data} has no samples")
    if options.online:
        return _fine_tune(options, options.online, collected, dataset)

    from gnn.training import best_epoch, train
    from plpo_jax.runs import folder, identity, records

    description = identity.describe(options.shape, options.training, data=options.data / TREES)
    description = inherit(description, collected, (*INHERITED, "prover_version", "effort"))
    with folder.claim(options.out, "lemmas train", description):
        records.write_json(options.out / TRAINED_ON, {one.digest: one.problem for one in dataset})
        rows = train(dataset, options.out, options.shape, options.training)
    return rows[best_epoch(rows) - 1]


def _fine_tune(
    options: Options, policy: Path, collected: dict[str, Any], dataset: list[Searched]
) -> dict[str, Any]:
    """Gives the last iteration's metrics."""
    tuning, seed, offline = (
        options.tuning,
        options.training.seed,
        read_experiment(policy, "lemmas train", ONLINE),
    )
    tuning.check_group()
    scoring = {name: collected[name] for name in ("run_seconds", "floor", "cut_off")}
    episode = Episode(steps=tuning.episode_steps, **scoring)
    with options.open() as rules:
        from gnn.online import fine_tune
        from gnn.policy import open_policy
        from plpo_jax.runs import folder, identity, records

        description = options.describe(rules, tuning, data=options.data / TREES, online=policy)
        measured = [
            {name: run[name] for name in ("prover_version", "effort")}
            for run in (collected, description.experiment)
        ]
        changed = identity.differences(*measured)
        require(not changed, f"the unaided efforts in {options.data} would not compare: {'; '.join(changed)}")
        description = inherit(description, offline, (setting.name for setting in fields(Shape)))
        description = description.including("seed", seed, older=0)
        start, seen = open_policy(policy), json.loads((policy / TRAINED_ON).read_bytes())
        with folder.claim(options.out, ONLINE, description):
            records.write_json(options.out / TRAINED_ON, seen | {one.digest: one.problem for one in dataset})
            environments = [Environment(rules, one.tree.start, episode, one.baseline) for one in dataset]
            return fine_tune(start, environments, options.out, tuning, seed)[-1]
