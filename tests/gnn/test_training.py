import itertools
import shutil

import jax
import numpy as np
import pytest

from gnn import checkpoints, examples, training
from gnn.learner import STREAK, Learner
from gnn.policy import LearnedPolicy
from gnn.settings import Shape, Training
from plpo_jax.errors import RunStopped, UsageError
from tests.plpo_jax.runs.damage import cut
from tests.provers import goal_and_axioms
from vampire_bridge.dataset import Searched
from vampire_bridge.environment import Score
from vampire_bridge.provers.dialect import Status
from vampire_bridge.uct import Expansion, Tree

SHAPE = Shape(modules=2, channels=16, hidden=16)
FAST = {"min_learning_rate": 0.02, "max_learning_rate": 0.05, "cycle": 20, "momentum": 0.8, "batch_size": 4}


def searched(number):
    """A problem in which the negative axiom is the one to select, wherever it stands."""
    axioms = [*itertools.permutations(["~q(a)", "r(b)", "s(X)"])][number % 6]
    tree = Tree(goal_and_axioms(f"~p({'f(' * (number % 4)}c{number}{')' * (number % 4)})", *axioms), 0.99)
    tree.add(Expansion([], [], [Score(float(axiom[0] == "~"), False) for axiom in axioms]))
    tree.add(Expansion([axioms.index("~q(a)")], [], [Score(1.0, True)] * 2))
    return Searched(f"p{number}", str(number), Status.PROVED, 1, tree)


DATASET = [searched(number) for number in range(12)]


@pytest.fixture(scope="module")
def learner():
    return Learner(SHAPE, Training(**FAST))


@pytest.fixture
def train(learner, monkeypatch):
    """Every run shares one compiled learner."""
    monkeypatch.setattr(training, "Learner", lambda *_: learner)
    return lambda out, **changes: training.train(DATASET, out, SHAPE, Training(**FAST | changes))


def assert_same(one, other):
    jax.tree.map(np.testing.assert_array_equal, one, other)


def test_validation_is_split_by_problem():
    parts = examples.split(DATASET, Training(validation_share=0.25))
    trained, held = ({sample.state.clauses.conjecture for sample in part} for part in parts)
    assert (len(trained), len(held), trained & held) == (9, 3, set())
    [root], [leaf] = examples.split(DATASET[:1], Training())
    assert (root.support, leaf.support) == (2, 1)


def test_emphasis_repeats_the_samples_that_rest_on_more_expansions():
    for emphasis, actions in {0: [3, 2], 1: [3, 3, 2]}.items():
        repeated = examples.from_samples(DATASET[0].tree.samples(), Training(emphasis=emphasis))
        assert [len(example.target) for example in repeated] == actions


def test_it_learns_and_a_resume_changes_nothing(train, learner, tmp_path):
    rows = train(tmp_path / "whole", epochs=5)
    assert rows[-1]["validation_loss"] < rows[-1]["uniform_validation_loss"] / 2
    whole = checkpoints.restore(tmp_path / "whole", learner.start())
    state = next(searched(13).tree.samples()).state
    assert state.actions[np.argmax(LearnedPolicy(SHAPE, whole.best)(state))] == "~q(a)"

    shutil.copytree(tmp_path / "whole", tmp_path / "cut")
    shutil.rmtree(tmp_path / "cut/checkpoints/5")  # as if killed between the row and the checkpoint
    resumed = train(tmp_path / "cut", epochs=5)
    assert [row["loss"] for row in resumed] == [row["loss"] for row in rows]
    assert_same(checkpoints.restore(tmp_path / "cut", learner.start()), whole)

    cut(tmp_path / "cut/checkpoints/5/latest")
    assert [row["loss"] for row in train(tmp_path / "cut", epochs=5)] == [row["loss"] for row in rows]
    assert_same(checkpoints.restore(tmp_path / "cut", learner.start()), whole)
    assert (tmp_path / "cut/checkpoints/set-aside/5").is_dir()


def test_an_epoch_is_one_update_on_each_batch_in_turn(learner):
    settings = Training(**FAST)
    made = examples.from_samples([sample for one in DATASET for sample in one.tree.samples()], settings)
    made += made[:13]
    hands = list(examples.deal((made[i] for i in np.random.default_rng([0, 1]).permutation(37)), settings))
    assert STREAK < len(hands) < 2 * STREAK
    state = start = learner.start()
    total = 0
    for hand in hands:
        state, loss = learner.update(state, *examples.padded(hand, settings.batch_size))
        total += loss
    jax.tree.map(
        lambda one, other: np.testing.assert_allclose(one, other, atol=1e-4),
        training.run_epoch(learner, start, made, settings, 1),
        (state, total / len(made)),
    )


def test_only_neighbours_of_one_shape_share_a_call():
    batches = [(np.zeros(size), number) for number, size in enumerate([1, 1, 2, 1])]
    assert [[number for _, number in streak] for streak in training._streaks(batches)] == [[0, 1], [2], [3]]


def test_it_stops_early_and_keeps_the_best_epoch(train, learner, tmp_path, monkeypatch):
    scores, seen = iter([0.5, 0.3, 0.4, 0.35, np.nan]), []

    def worsening(_, state, *rest):
        seen.append(state.variables)
        return next(scores)

    monkeypatch.setattr(training, "_validation_loss", worsening)
    assert len(train(tmp_path, patience=2)) == len(train(tmp_path, patience=2)) == 4
    with pytest.raises(RunStopped, match="not finite in epoch 5"):
        train(tmp_path, patience=3)
    assert_same(checkpoints.restore_best(tmp_path, seen[0]), seen[1])
    monkeypatch.setattr("plpo_jax.runs.store.VERSION", 2)
    with pytest.raises(UsageError, match="format 1, and this release reads 2"):
        checkpoints.restore_best(tmp_path, seen[0])
