"""This project on the first-order work: searching the demo's problems, and training its two graph networks."""

import os
import tempfile
from array import array
from functools import partial
from pathlib import Path
from typing import Any

from experiments.benchmarks.speed.jobs import Result, repeat
from gnn import Selection, Shape, Training, demo_problems
from gnn.inputs import Proving, find, load
from vampire_bridge import Episode, Search, dataset

EVERY = 4
"""One in this many of a library's training problems is read."""
RATE = 1e-3


def search(expansions: int) -> tuple[list[dataset.Searched], str, float, float]:
    """The trees, the prover's name, and the CPU seconds of this process and of the prover's."""
    with Proving().open() as rules, tempfile.TemporaryDirectory() as folder:
        problems = load(demo_problems(), rules)
        collect = partial(
            dataset.collect, rules=rules, episode=Episode(), search=Search(expansions=expansions)
        )
        before = os.times()
        trees = list(rules.pool.each(lambda one: collect(Path(folder), *one), problems))
        spent = [after - start for after, start in zip(os.times(), before, strict=True)]
        trees.sort(key=lambda searched: searched.problem)
        return trees, rules.pool.prover.version, sum(spent[:2]), sum(spent[2:4])


def graphs(trees: list[dataset.Searched], repeats: int) -> dict[str, Any]:
    """The job for `train`, in types that a peer can read."""
    from gnn import examples
    from gnn.graphs import LABELS

    settings = Training()
    made = examples.from_samples([sample for one in trees for sample in one.tree.samples()], settings)
    plain = [
        {**{k: v.tolist() for k, v in one.graph._asdict().items()}, "target": one.target.tolist()}
        for one in made
    ]
    return {"graphs": plain, "labels": LABELS, "repeats": repeats, **vars(Shape()), **vars(settings)}


def train(job: dict[str, Any]) -> Result:
    """An epoch at the paper's sizes, batching included."""
    import jax
    import numpy as np

    from gnn import examples, training
    from gnn.graphs import Graph
    from gnn.learner import Learner

    made = [
        examples.Example(Graph(*(np.int32(one[name]) for name in Graph._fields)), np.float32(one["target"]))  # type: ignore[arg-type]
        for one in job["graphs"]
    ]
    learner = Learner(Shape(), Training())
    state = learner.start()
    seconds = repeat(lambda: training.run_epoch(learner, state, made, Training(), 1), job["repeats"])
    count = sum(x.size for x in jax.tree.leaves(state.variables["params"]))
    return Result({"epoch": seconds}, f"JAX {jax.__version__}", {"parameters": count})


def shortlists(mptp: Path, repeats: int) -> dict[str, Any]:
    """The job for `train_premises`, from a folder with `problems/`, `train.txt` and `used.jsonl`."""
    import numpy as np

    from gnn.selection import library, training
    from gnn.selection.neighbours import Known
    from gnn.selection.ranking import Rankers
    from gnn.selection.shortlist import SCALE, fit_screen

    theories = library.read_theories(find((mptp / "problems",), mptp / "train.txt")[::EVERY])
    proofs = library.read_proofs(mptp / "used.jsonl", theories)
    proved = [(theories[name], Known.of(theories[name], used)) for name, used in proofs.items() if used]
    rankers, rng = Rankers([known for _, known in proved]), np.random.default_rng(0)
    rows = [training._screened(*training._asked(rankers, one), rng) for one in proved]
    screen = fit_screen(*map(np.concatenate, zip(*rows, strict=True)))
    made = [training._example(*training._asked(rankers, one), screen) for one in proved]
    plain = [
        {
            "nodes": array("f", graph.nodes.tobytes()),
            "senders": graph.senders.tolist(),
            "receivers": graph.receivers.tolist(),
            "actions": list(range(len(used))),
            "target": used.tolist(),
        }
        for graph, used in made
    ]
    sizes = {"inputs": made[0].graph.nodes.shape[1], "batch_size": training.SLOTS, **vars(Selection())}
    return {"graphs": plain, "repeats": repeats, "scale": SCALE, "rate": RATE, **sizes}


def train_premises(job: dict[str, Any]) -> Result:
    """An epoch of the premise network on known proofs, as `Trainer.fit` runs it, batching included."""
    import jax
    import numpy as np

    from gnn.selection import training
    from gnn.selection.network import batch
    from gnn.selection.shortlist import Shortlist

    def example(one: dict[str, Any]) -> training.Example:
        order, *edges = (np.array(one[name], np.int32) for name in ("actions", "senders", "receivers"))
        nodes = np.asarray(one["nodes"]).reshape(-1, job["inputs"])
        return training.Example(Shortlist(order, nodes, *edges), np.array(one["target"]))

    made, trainer = list(map(example, job["graphs"])), training.Trainer(Selection())
    start = trainer._start(trainer._initialise(jax.random.key(0), batch([made[0].graph], training.SLOTS)))

    def epoch() -> None:
        state = start
        for graphs, used in training._batches(made, 1, np.random.default_rng(0)):
            state = trainer._imitate(state, graphs, used, job["rate"])
        jax.block_until_ready(state)

    count = sum(x.size for x in jax.tree.leaves(start.variables["params"]))
    return Result({"epoch": repeat(epoch, job["repeats"])}, f"JAX {jax.__version__}", {"parameters": count})
