"""A trained network as a policy over a state's actions."""

import functools
import threading
from dataclasses import fields
from pathlib import Path

import jax
import numpy as np

from gnn import checkpoints
from gnn.batches import batch
from gnn.graphs import Graph, encode
from gnn.network import Network, Variables, initialise
from gnn.settings import Shape
from plpo_jax.runs.folder import read_manifest
from plpo_jax.runs.identity import older_values, stored_settings
from vampire_bridge.rules import State


class LearnedPolicy:
    """May be called from any thread. It compiles once for each doubling of a state's size."""

    def __init__(self, shape: Shape, variables: Variables):
        self.network, self.variables = Network(shape), variables
        self._forward = jax.jit(functools.partial(self.network.apply, training=False))
        self._lock = threading.Lock()  # or each thread compiles the same shape

    def __call__(self, state: State) -> list[float]:
        return self.on_graph(encode(state))

    def on_graph(self, graph: Graph) -> list[float]:
        padded = batch([graph])
        with self._lock:
            log_policy = self._forward(self.variables, padded)
        return np.exp(np.asarray(log_policy, np.float64)[: len(graph.actions)]).tolist()


def open_policy(run: Path) -> LearnedPolicy:
    """The network of a training run's best epoch, or of an online run's last iteration."""
    experiment = stored_settings(read_manifest(run), older_values(Shape))
    shape = Shape(**{setting.name: experiment[setting.name] for setting in fields(Shape)})
    return LearnedPolicy(shape, checkpoints.restore_best(run, jax.eval_shape(lambda: initialise(shape, 0))))
