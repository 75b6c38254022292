import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from experiments.inputs import Configurable
from experiments.lemmas.inputs import INHERITED, TRAINED_ON, read_experiment
from gnn.settings import Shape, Training
from plpo_jax.errors import require
from vampire_bridge.dataset import TREES, read_dataset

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
class Options(Configurable):
    """Train the policy, and print its best epoch's metrics. The same command again resumes."""

    data: tyro.conf.Positional[Path]
    """The folder that `plpo lemmas collect` wrote."""
    out: Path
    """The run's folder, which other commands take as a --policy."""
    shape: Shape = Shape()
    training: Training = Training()

    def presets(self) -> dict[str, Any]:
        return TINY if self.scale == "tiny" else {}


def run(options: Options) -> None:
    print(json.dumps(execute(options)))


def execute(options: Options) -> dict[str, Any]:
    options.training.check_cycle()
    collected, dataset = read_experiment(options.data, "lemmas collect"), read_dataset(options.data)
    require(dataset, f"{options.data} has no samples")

    from gnn.training import best_epoch, train
    from plpo_jax.runs import folder, identity, records

    description = identity.describe(options.shape, options.training, data=options.data / TREES)
    description.experiment.update(
        {name: collected[name] for name in (*INHERITED, "prover_version", "effort")}
    )
    with folder.claim(options.out, "lemmas train", description):
        records.write_json(options.out / TRAINED_ON, {one.digest: one.problem for one in dataset})
        rows = train(dataset, options.out, options.shape, options.training)
    return rows[best_epoch(rows) - 1]
