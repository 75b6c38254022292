import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gnn import batches
from gnn.batches import batch
from gnn.examples import Example, boltzmann, deal, padded
from gnn.graphs import LABELS, Graph, encode
from gnn.learner import Learner, divergence, triangular
from gnn.links import BLOCK, links_of
from gnn.network import Layer, Network, initialise
from gnn.policy import LearnedPolicy
from gnn.settings import Shape, Training
from tests.provers import clauses, goal_and_axioms
from vampire_bridge.rules import State

SHAPE = Shape(modules=2, channels=8, hidden=16)
STATES = [
    State(goal_and_axioms("~p(a)", "p(X)|~q(X,b)", "f(X)=X"), clauses("q(a,a)")),
    State(goal_and_axioms("a!=b", "m(X,Y)=m(Y,X)", "r"), ()),
]
GRAPHS = list(map(encode, STATES))


@pytest.fixture(scope="module")
def variables():
    """Random throughout, since a new network's output layer is zero."""
    rng, shapes = np.random.default_rng(0), jax.eval_shape(lambda: initialise(SHAPE, 0))
    return {
        "params": jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes["params"]),
        "batch_stats": jax.tree.map(
            lambda x: rng.uniform(0.5, 1, x.shape).astype(x.dtype), shapes["batch_stats"]
        ),
    }


@functools.partial(jax.jit, static_argnums=2)
def forward(variables, joined, training):
    return Network(SHAPE).apply(variables, joined, training=training, mutable="batch_stats")


def reference(variables, graphs, training):
    """The paper's equations with a dense adjacency matrix, and no padding."""
    params, ends = variables["params"], np.cumsum([0, *(len(graph.labels) for graph in graphs)])
    adjacency = np.eye(ends[-1])
    for graph, start in zip(graphs, ends, strict=False):
        np.add.at(adjacency, (graph.receivers + start, graph.senders + start), 1)
    along, against = (a / a.sum(1, keepdims=True) for a in (adjacency, adjacency.T))
    x, kept = params["embedding"]["embedding"][np.concatenate([graph.labels for graph in graphs])], []
    for module in range(SHAPE.modules):
        h = x
        for name in ("first", "second"):
            both = (params["modules"][name], variables["batch_stats"]["modules"][name]["norm"])
            w, running = jax.tree.map(lambda stacked, at=module: stacked[at], both)
            mean, variance = (h.mean(0), h.var(0)) if training else (running["mean"], running["var"])
            h = np.maximum((h - mean) / np.sqrt(variance + 1e-5) * w["norm"]["scale"] + w["norm"]["bias"], 0)
            h = np.hstack([along @ h @ w["along"]["kernel"], against @ h @ w["against"]["kernel"]])
        x = x + h
        kept.append(x)
    hidden = np.maximum(np.hstack(kept) @ params["hidden"]["kernel"] + params["hidden"]["bias"], 0)
    logits = (hidden @ params["output"]["kernel"])[:, 0]
    each = [logits[graph.actions + start] for graph, start in zip(graphs, ends, strict=False)]
    return np.concatenate([one - np.logaddexp.reduce(one) for one in each])


@pytest.mark.parametrize("training", [False, True])
def test_the_network_is_the_papers(variables, training):
    log_policy, _ = forward(variables, batch(GRAPHS), training)
    np.testing.assert_allclose(log_policy[:5], reference(variables, GRAPHS, training), atol=1e-4)
    assert np.ptp(log_policy[:3]) > 0.01


def test_padding_changes_neither_outputs_nor_statistics_nor_the_update(variables, monkeypatch):
    examples = [Example(graph, boltzmann(range(len(graph.actions)), 1)) for graph in GRAPHS]
    learner = Learner(SHAPE, Training(min_learning_rate=0.1, max_learning_rate=0.1))
    start = learner.start()._replace(variables=variables)
    tight = padded(examples, 2)
    monkeypatch.setattr(batches, "MIN_NODES", 2048)
    loose = padded(examples, 7)
    assert len(loose[0].graphs.nodes) == 8 * len(tight[0].graphs.nodes)
    one, other = (learner.update(start, *given) for given in (tight, loose))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), one, other)
    assert all(
        np.any(a != b) for a, b in zip(*map(jax.tree.leaves, (one[0].variables, variables)), strict=True)
    )
    targets = np.concatenate([example.target for example in examples])
    assert one[1] == pytest.approx(targets @ (np.log(targets) - reference(variables, GRAPHS, True)), abs=1e-4)


def random_graph(nodes, edges, actions=1):
    rng = np.random.default_rng(edges)
    return Graph(rng.integers(LABELS, size=nodes), *rng.integers(nodes, size=(2, edges)), np.arange(actions))


def test_a_layer_has_the_outputs_gradients_and_statistics_of_the_plain_one():
    """The plain one is Flax's batch norm and a dense adjacency matrix, with no padding."""
    rng, size = np.random.default_rng(0), 600

    def draw(*shape):
        return rng.normal(0.3, 1, shape).astype(np.float32)

    params = {"norm": {"scale": draw(8), "bias": draw(8)}}
    params |= {way: {"kernel": draw(8, 4)} for way in ("along", "against")}
    stored, nodes, weights = {"mean": draw(8), "var": draw(8) ** 2}, draw(1024, 8), draw(size, 8)

    def plain(params, nodes, adjacency):
        active, statistics = nn.BatchNorm(use_running_average=False, momentum=0.9).apply(
            {"params": params["norm"], "batch_stats": stored}, nodes[:size], mutable="batch_stats"
        )
        ways = {"along": adjacency, "against": adjacency.T}
        out = [a / a.sum(1)[:, None] @ nn.relu(active) @ params[way]["kernel"] for way, a in ways.items()]
        return jnp.sum(jnp.hstack(out) * weights), (jnp.hstack(out), statistics["batch_stats"])

    def ours(params, nodes, graphs):
        variables = {"params": params, "batch_stats": {"norm": stored}}
        out, statistics = Layer(True).apply(variables, nodes, links_of(graphs), mutable="batch_stats")
        return jnp.sum(out[:size] * weights), (out[:size], statistics["batch_stats"]["norm"])

    plain, ours = (jax.jit(jax.grad(loss, (0, 1), has_aux=True)) for loss in (plain, ours))
    for edges in (0, BLOCK // 2, BLOCK // 2 + 1, 2304):  # the last leaves no padding among the edges
        graph, adjacency = random_graph(size, edges), np.eye(size, dtype=np.float32)
        np.add.at(adjacency, (graph.receivers, graph.senders), 1)
        graphs = batch([graph]).graphs
        jax.tree.map(
            functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-3),
            ours(params, nodes, graphs),
            plain(params, nodes, adjacency),
        )
    assert len(graphs.senders) == edges
    for platform, loops in {"cpu": True, "cuda": False, "tpu": False}.items():
        program = ours.trace(params, nodes, graphs).lower(lowering_platforms=(platform,))
        assert ("stablehlo.while" in program.as_text()) == loops


def test_the_network_has_forward_derivatives_unless_it_is_quick(variables):
    joined = batch([random_graph(600, 2 * BLOCK, 3)])

    def first(quick, params):
        return Network(SHAPE, quick).apply({**variables, "params": params}, joined, training=False)[0]

    params = variables["params"]
    ones = jax.tree.map(jnp.ones_like, params)
    _, slope = jax.jit(lambda: jax.jvp(functools.partial(first, False), [params], [ones]))()
    gradient = jax.jit(jax.grad(functools.partial(first, True)))(params)
    assert slope != 0 and float(slope) == pytest.approx(
        float(sum(map(jnp.sum, jax.tree.leaves(gradient)))), rel=1e-2
    )


@pytest.mark.parametrize(("actions", "room"), [(1, 256), (256, 256), (257, 512), (1024, 1024)])
def test_the_room_for_actions_shrinks_to_fit(actions, room):
    graph = random_graph(8000, 10, actions)
    assert len(batch([graph]).actions) == 1024
    assert batch([graph], fine=True).actions.tolist() == [*range(actions), *[8191] * (room - actions)]


def test_the_default_sizes_are_table_1s():
    params = jax.tree.map(lambda x: x.shape, jax.eval_shape(lambda: initialise(Shape(), 0))["params"])
    assert params["embedding"]["embedding"] == (LABELS, 64)
    assert {
        params["modules"][layer][way]["kernel"]
        for layer in ("first", "second")
        for way in ("along", "against")
    } == {(16, 64, 32)}
    assert params["hidden"]["kernel"] == (16 * 64, 1024)


def test_the_target_and_the_loss():
    target = boltzmann([0.2, 0.0, -200], tau=5)
    np.testing.assert_allclose(target, [np.e / (np.e + 1), 1 / (np.e + 1), 0], atol=1e-7)
    gradient = jax.grad(lambda logits: divergence(target, jax.nn.log_softmax(logits)))(np.zeros(3))
    np.testing.assert_allclose(gradient, 1 / 3 - target, atol=1e-6)
    assert divergence(target, np.log(target + 1e-30)) == pytest.approx(0, abs=1e-6)


def test_the_learning_rate_is_triangular():
    rates = [float(triangular(Training())(update)) for update in (0, 5000, 10_000, 15_000, 20_000, 30_000)]
    assert rates == pytest.approx([1e-4, 5.5e-4, 1e-3, 5.5e-4, 1e-4, 1e-3], rel=1e-4)


def test_a_batch_ends_at_its_size_or_its_nodes():
    examples = [Example(GRAPHS[0], None)] * 5
    assert list(map(len, deal(examples, Training(batch_size=3)))) == [3, 2]
    assert list(map(len, deal(examples, Training(max_batch_nodes=2 * len(GRAPHS[0].labels) + 1)))) == [
        2,
        2,
        1,
    ]
    assert list(map(len, deal(examples, Training(max_batch_nodes=1)))) == [1] * 5


def test_the_policy_compiles_only_when_the_state_doubles(variables, caplog):
    policy = LearnedPolicy(SHAPE, variables)
    growing = [State(STATES[0].clauses, clauses(*(f"q(X,c{i})" for i in range(n)))) for n in range(50)]
    with jax.log_compiles():
        distributions = list(map(policy, growing))
    assert sum(record.getMessage().startswith("Compiling") for record in caplog.records) == 2
    np.testing.assert_allclose(
        np.log(distributions[-1]), reference(variables, [encode(growing[-1])], False), atol=1e-4
    )
