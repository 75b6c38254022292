import json

import pytest

from tests import provers
from vampire_bridge import dataset
from vampire_bridge.environment import Environment, Score
from vampire_bridge.errors import BadInput
from vampire_bridge.provers.dialect import Status
from vampire_bridge.settings import Episode, Search
from vampire_bridge.uct import Expansion, Tree

START = provers.goal_and_axioms("~p(a)", "q", "p(X)")


def grown(*expansions):
    tree = Tree(START, discount=0.9)
    for path, inferences, scores in expansions:
        tree.add(Expansion(path, inferences, [Score(*pair) for pair in scores]))
    return tree


def test_values_back_up_as_the_discounted_maximum():
    tree = grown(
        ([], [], [(0.2, False), (0.4, False)]),
        ([0], ["r"], [(0.5, False), (-1, True)]),
        ([0, 0], ["r"], [(1, True)]),
    )
    samples = {sample.state.clauses.selected: sample.values for sample in tree.samples()}
    assert samples == {(): pytest.approx((0.81, 0.4)), ("q",): (0.9, -1), ("q", "p(X0)"): (1,)}
    assert [node.closed for node in (tree.root, *tree.root.children)] == [False, True, False]
    tree.add(Expansion([1], [], []))
    assert tree.root.closed
    assert len(list(tree.samples())) == 3


@pytest.mark.parametrize(("exploration", "path"), [(0, [0, 0]), (0.8, [0, 0]), (0.85, [1])])
def test_the_leaf_with_the_greatest_bound_is_expanded(rules, exploration, path):
    """0.45 + c sqrt(ln 3 / 2) meets 0.2 + c sqrt(ln 3) at c = 0.814."""
    tree = grown(([], [], [(0, False), (0.2, False)]), ([0], [], [(0.5, False)]))
    assert tree.explore(Environment(rules, START, Episode()), exploration).path == path


def collect(folder, rules, text, **search):
    folder.mkdir(exist_ok=True)
    problem = provers.problem(folder, text)
    searched = dataset.collect(folder, problem, rules.clausify(problem), rules, Episode(), Search(**search))
    return searched, folder / dataset.TREES / f"{problem.digest}.jsonl"


def test_a_small_tree_is_searched_to_its_end(rules, tmp_path):
    searched, _ = collect(tmp_path, rules, "cnf(a, axiom, p(X)). cnf(b, negated_conjecture, ~p(a)).")
    assert searched.tree.root.closed
    assert [sample.values for sample in searched.tree.samples()] == [(0.99,), (1,)]


def test_a_search_that_was_cut_anywhere_resumes_to_the_same_file(rules, tmp_path):
    whole, path = collect(tmp_path, rules, provers.EXPONENT_TWO, expansions=4)
    written = path.read_bytes()
    assert whole.tree.expansions == 4
    for kept in (0, 20, written.index(b"\n") + 1, len(written) - 9):
        path.write_bytes(written[:kept])
        collect(tmp_path, rules, provers.EXPONENT_TWO, expansions=4)
        assert path.read_bytes() == written
    [stored] = dataset.read_dataset(tmp_path)
    assert list(stored.tree.samples()) == list(whole.tree.samples())
    header = json.loads(written.splitlines()[0])
    assert (header["prover"], header["effort"]) == (rules.pool.prover.version, "clauses")


def test_a_problem_that_is_not_easy_has_no_samples(rules, tmp_path):
    searched, _ = collect(tmp_path, rules, provers.ENDLESS, easy_seconds=0.05)
    assert searched.status == Status.TIMEOUT
    assert dataset.read_dataset(tmp_path) == []


@pytest.mark.parametrize(("text", "named"), [('{"version": 2}\n', "has format 2"), ("{\n", "is damaged")])
def test_another_format_is_refused(tmp_path, text, named):
    (tmp_path / "tree.jsonl").write_text(text)
    with pytest.raises(BadInput, match=named):
        dataset.read_tree(tmp_path / "tree.jsonl")
