"""The rankers, their training, the choice of slices, and the commands that use them."""

import itertools
import json
import re
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

import gnn
from experiments.lemmas import premises as experiment
from gnn.evaluation import contest, results
from gnn.inputs import find
from gnn.proving import ProveOptions
from gnn.selection import library, plans, training
from gnn.selection.features import Vocabulary
from gnn.selection.neighbours import Known
from gnn.selection.network import batch
from gnn.selection.ranking import Rankers, forward
from gnn.settings import CANDIDATES
from plpo_base import BadInput
from plpo_jax.cli import main as cli
from plpo_jax.runs.records import read_rows
from tests import provers, toy
from vampire_bridge import ProverFailure, ProverPool, Reader, Slice, Status
from vampire_bridge.provers.prover import Run

COUNT = 20
GRID = plans.GRID
SMALL = {
    "prover": "e",
    "effort": "clauses",
    "rounds": 1,
    "validation": 2,
    "timed": 2,
    "candidates": 2,
    "modules": 1,
    "channels": 8,
    "epochs": 30,
}
SMALL |= {"iterations": 1, "group_size": 3, "k": 2, "sample_size": 4}
SMALL |= {
    "round_seconds": 8,
    "slice_seconds": 2,
    "reward_seconds": 2,
}  # each run ends long before, whatever the load


def as_flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def write_library(folder, symbol="s"):
    """Goal n follows from `fact_n` and from `bridge`, which shares no symbol with any goal."""
    folder.mkdir(parents=True)
    facts = "".join(
        f"fof(fact_{n}, axiom, ({symbol}key => {symbol}{n}({symbol}c))).\n"
        f"fof(decoy_{n}, axiom, ({symbol}{n}({symbol}c) => {symbol}{n}({symbol}d))).\n"
        for n in range(COUNT)
    )
    (folder / "library.ax").write_text(f"{facts}fof(bridge, axiom, {symbol}key).\n")
    for n in range(COUNT):
        (folder / f"g{n:02}.p").write_text(
            f"include('library.ax').\nfof(g, conjecture, {symbol}{n}({symbol}c)).\n"
        )
    return folder


def proof_of(n):
    return {"problem": f"g{n:02}", "premises": [f"fact_{n}", "bridge"]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """As MPTP is laid out. The last two problems are for testing, and their proofs are in the file too."""
    folder = tmp_path_factory.mktemp("premises")
    write_library(folder / "problems")
    for name, numbers in {"train": range(COUNT - 2), "test": range(COUNT - 2, COUNT)}.items():
        (folder / f"{name}.txt").write_text("".join(f"g{n:02}\n" for n in numbers))
    (folder / "used.jsonl").write_text("".join(json.dumps(proof_of(n)) + "\n" for n in range(3, COUNT)))
    return folder


@pytest.fixture(scope="module", autouse=True)
def _a_small_grid():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "GRID", (plans.Point(1, "goal"), plans.Point(4, "plain")))
        yield


@pytest.fixture(scope="module")
def run(data):
    """The rankers that the experiment's script learns. The script's own results are beside them."""
    flags = [f"--mptp={data}", f"--out={data}/out", "--seconds", "20", "30", *as_flags(SMALL)]
    assert cli.run(experiment.Options, experiment.run, "script", flags) == 0
    return data / "out/e/premises"


@pytest.fixture(scope="module")
def theories(data):
    return library.read_theories(find([data / "problems"]))


def names(ranking, theory, ranker, count):
    return {theory.axioms[n].name for n in ranking.order(ranker)[:count]}


def test_features_are_symbols_and_subterms_whatever_the_variables():
    vocabulary = Vocabulary()
    one, same, other = (
        set(vocabulary.describe(text).features.tolist())
        for text in ("! [ X ] : p ( f ( X ) , a )", "p ( f ( Y ) , a )", "p ( a , f ( X ) )")
    )
    assert one == same != other
    assert one & other == set(np.flatnonzero(vocabulary.symbols())) and len(one & other) == 3
    rule = vocabulary.describe("( q ( X ) => 'f ( =>' ( X ) = a )")
    assert len(rule.features) == 5 and set(rule.features) - set(rule.concluded) == {rule.features[0]}


def test_neighbours_learn_from_other_proofs_and_never_from_a_goals_own(theories):
    goal = theories["g00"]

    def known(name, *used):
        return Known.of(theories[name], [axiom for axiom in goal.axioms if axiom.name in used])

    alone = Rankers([]).rank(goal)
    assert names(alone, goal, "neighbours", 2) == {"fact_0", "decoy_0"}
    assert (
        Rankers([known("g00", "bridge")]).rank(goal).order("neighbours").tolist()
        == alone.order("neighbours").tolist()
    )
    others = [known(name, "bridge") for name in theories]
    assert "bridge" in names(Rankers(others).rank(goal), goal, "neighbours", 3)


def test_a_run_learns_from_given_and_found_proofs_and_from_no_test_problem(run, theories):
    summary = json.loads((run / "summary.json").read_text())
    assert [summary[name] for name in ("problems", "given", "found", "validated")] == [18, 15, 3, 2]
    assert sorted(read_rows(run / "proofs.jsonl"), key=str) == [proof_of(n) for n in range(COUNT - 2)]
    rankers, unseen = gnn.open_rankers(run), theories["g19"]
    assert len(rankers.proofs) == 18 and unseen.goals[0].text not in str(rankers.proofs)
    assert names(rankers.rank(unseen), unseen, "network", 2) == {"fact_19", "bridge"}
    assert list(rankers.plans) == ["portfolio", "neighbours", "network", "tuned"]
    assert {one.premises for one in rankers.plans["network"]} == {4}


def test_a_ranking_is_of_the_problems_own_axioms_whatever_was_ranked_before(run, theories):
    part = theories["g19"].keeping(range(30, 40))
    fresh, used = gnn.open_rankers(run), gnn.open_rankers(run)
    used.rank(theories["g18"]).order()
    for ranker, draw in itertools.product(fresh.names, (0, 1)):
        order = fresh.rank(part).order(ranker, draw).tolist()
        assert sorted(order) == list(range(10)) and order == used.rank(part).order(ranker, draw).tolist()
        assert fresh.rank(part.keeping([])).order(ranker).tolist() == []
    assert len({tuple(fresh.rank(part).order("tuned", draw)) for draw in range(4)}) > 1


def test_the_network_ranks_names_that_it_has_never_seen(run, theories, tmp_path):
    rankers, renamed = (
        gnn.open_rankers(run),
        Reader().read(write_library(tmp_path / "new", "other") / "g07.p"),
    )
    graphs = rankers.rank(renamed).shortlist, Rankers([], rankers.networks).rank(theories["g07"]).shortlist
    np.testing.assert_allclose(*(forward(rankers.networks["network"], graph) for graph in graphs), atol=1e-4)
    assert "fact_7" in names(rankers.rank(renamed), renamed, "network", 2)


@pytest.fixture(scope="module")
def trainer():
    return training.Trainer(gnn.Selection(modules=1, channels=8))


def test_the_numpy_network_is_the_jraph_one(run, theories, trainer):
    rankers = gnn.open_rankers(run)
    weights = rankers.networks["tuned"]
    graphs = [
        rankers.rank(one).shortlist for one in (theories["g18"].keeping(range(20, 41)), theories["g19"])
    ]
    scores = trainer.scores(training.as_variables(weights), batch(graphs, training.SLOTS))
    for graph, own in zip(graphs, scores, strict=False):
        count = len(graph.candidates)
        assert np.abs(own[:count] - 4 * graph.nodes[:count, 0]).max() > 0.1
        np.testing.assert_allclose(forward(weights, graph), own[:count], atol=1e-3)


def test_the_chances_of_all_samples_add_up_to_one():
    scores, real = np.array([[0.3, -1, 2, 0.5, 9]]), np.array([[True] * 4 + [False]])
    drawn = np.array([list(itertools.permutations(range(4), 2))])
    chances, weights = np.exp(training.log_chances(scores, real, drawn).sum(-1))[0], np.exp(scores[0, :4])
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    assert chances[0] == pytest.approx(weights[0] / weights.sum() * weights[1] / weights[1:].sum(), rel=1e-4)


def test_reinforcement_follows_the_reward_and_a_fault_is_none(run, theories, trainer):
    """The reward here needs a premise that no known proof has, so only reinforcement can raise it."""
    rankers, goal = gnn.open_rankers(run), theories["g05"]
    start, graph = rankers.networks["network"], rankers.rank(goal).shortlist
    place = int(np.argsort(-forward(start, graph))[5])
    settings = gnn.Reinforcement(iterations=6, sample_size=4, learning_rate=0.01)

    def rewards(choices):
        return [
            None if n < 8 else float(graph.candidates[place] in own) for n, (_, own) in enumerate(choices)
        ]

    tuned, history = trainer.tune(
        start, [(goal, Known.of(goal, goal.axioms[:1]))], rankers, rewards, settings
    )
    assert history[-1]["best_of_k"] > history[0]["best_of_k"] + 0.2
    assert {row["skipped_groups"] for row in history} == {1}
    noise = np.random.default_rng(0).gumbel(size=(2000, len(graph.candidates)))
    before, after = (
        np.sum(np.argsort(-forward(own, graph) - noise)[:, :4] == place) for own in (start, tuned)
    )
    assert after > 2 * before  # the samples that hold it


def test_slices_are_chosen_for_what_they_add_in_each_second():
    slices, never = [Slice(1, premises=n) for n in range(4)], np.inf
    times = np.array(
        [[0.2, 0.2, 0.2, never], [0.1, 0.1, never, never], [never, never, never, 0.9], [never] * 4]
    )
    plan = [(one.premises, one.seconds) for one in plans.choose(slices, times)]
    assert plan == [(0, 0.25), (2, 1), (1, 0.25), (0, 4), (2, 4), (1, 4)]


def test_the_candidates_are_a_start_of_the_grid_and_a_long_one_stays_long(monkeypatch):
    monkeypatch.setattr(plans, "GRID", GRID)
    assert len(set(GRID)) == CANDIDATES
    assert {one.seconds for one in plans.candidates(["network"], 2, gnn.Selection().candidates)} == {2}
    short, long = plans.candidates(["network"], 2, 14)[-2:]
    plan = plans.choose([short, long], np.array([[2, np.inf], [np.inf, 6]]))
    assert [(one.strategy, one.seconds) for one in plan] == [
        *(("relational", 2), ("schedule", 10), ("relational", 8), ("schedule", 40))
    ]


def test_a_longer_run_is_no_second_chance_for_a_shorter_one(tmp_path, theories):
    runs = iter([Run(Status.TIMEOUT, 1.25), Run(Status.PROVED, 0.5)])  # CPU time varies from run to run
    pool = SimpleNamespace(attempt=lambda *_: next(runs))
    for _ in ("first", "resumed"):
        calls = results.Calls(tmp_path / "calls.jsonl", pool)
        assert [calls(theories["g00"], "plain", seconds).seconds for seconds in (1, 4, 1)] == [
            1.25,
            0.5,
            1.25,
        ]


def test_a_recorded_call_answers_only_what_it_can(tmp_path):
    endless = Reader().read(provers.problem(tmp_path, provers.ENDLESS).path)
    easy = Reader().read(provers.problem(tmp_path, provers.SOCRATES).path)
    with ProverPool(provers.settings("e")) as pool:
        calls = results.Calls(tmp_path / "calls.jsonl", pool)
        proved = calls(easy, "plain", 9)
        assert [calls(endless, "plain", seconds).status for seconds in (0.04, 0.02, 0.06)] == [
            Status.TIMEOUT
        ] * 3
        again = results.Calls(tmp_path / "calls.jsonl", pool)
        assert again(easy, "plain", 99) == proved and proved.used == (0, 1, 2, 6)
        assert again(easy, "plain", proved.seconds / 2).status == Status.TIMEOUT
    assert [row["limit"] for row in read_rows(tmp_path / "calls.jsonl")] == [9, 0.04, 0.06]


def test_the_interval_is_paired():
    other = np.arange(200) < 100
    assert contest.paired_ratio(other, other) == {"ratio": 1, "low": 1, "high": 1, "gained": 0, "lost": 0}
    more = contest.paired_ratio(np.arange(200) < 110, other)
    assert (more["ratio"], more["gained"], more["lost"]) == (1.1, 10, 0) and 1.02 < more["low"] < more[
        "high"
    ] < 1.2
    assert contest.paired_ratio(other, other & False)["ratio"] is None


def test_the_experiment_has_each_row_at_each_time(run):
    summary = json.loads((run.parent / "test/summary.json").read_text())
    rows = {contest.BASELINE: 2} | dict.fromkeys(contest.ROWS, 2)
    assert {
        time: {name: row["solved"] for name, row in own.items()} for time, own in summary["seconds"].items()
    } == {
        "20": rows,
        "30": rows,
    }
    found = {row["key"][1]: row["found_by"] for row in read_rows(run.parent / "test/attempts.jsonl")}
    assert found["network"] == "the strategy plain on the best 4 premises by network"
    assert (run.parent / "test/solved.png").read_bytes().startswith(b"\x89PNG")


def test_the_experiment_resumes_with_other_workers_and_no_search(run, data, tmp_path):
    out = shutil.copytree(data / "out", tmp_path / "out")
    before, broken = read_rows(out / "e/test/attempts.jsonl"), provers.faulty(tmp_path, "e", "kill -SEGV $$")
    flags = [f"--mptp={data}", f"--out={out}", "--seconds", "20", "30", *as_flags(SMALL)]
    placed = ["--prover-workers=1", f"--eprover={broken.eprover}"]
    assert cli.run(experiment.Options, experiment.run, "script", flags + placed) == 0
    assert read_rows(out / "e/test/attempts.jsonl") == before


def test_the_experiment_can_take_a_part_of_the_test_problems(run, data, tmp_path):
    out = shutil.copytree(data / "out", tmp_path / "out")
    flags = [f"--mptp={data}", f"--out={out}", "--seconds", "20", "--every=2", *as_flags(SMALL)]
    assert cli.run(experiment.Options, experiment.run, "script", flags) == 0
    assert json.loads((out / "e/test/summary.json").read_text())["problems"] == 1


def test_e_takes_the_proofs_of_a_vampire_run_that_an_earlier_command_finished(run, data, tmp_path):
    shutil.copytree(run, tmp_path / "vampire/premises")
    settings = gnn.Selection(timed=1, candidates=1)
    options = experiment.Options(out=tmp_path, provers=provers.settings("e"), selection=settings)
    few = find([data / "problems"])[:3]  # used.jsonl has no proof of these
    out = experiment._learn(options, few, data / "used.jsonl", tmp_path / "e")
    assert json.loads((out / "summary.json").read_text())["given"] == 3


def test_the_baseline_is_the_better_mode_at_each_time(data):
    def calls(theory, strategy, seconds):
        return Run(Status.PROVED if (strategy == "schedule") == (seconds > 5) else Status.TIMEOUT, 1)

    with gnn.inputs.Proving(provers=provers.settings("e")).open() as rules:
        best = experiment._best_schedules(rules, calls, [data / "problems/g00.p"], [3, 10])
    assert best == {3: "automatic", 10: "schedule"}


def test_the_experiment_on_problems_with_no_premises_to_choose(tmp_path, capsys):
    provers.problem(tmp_path, provers.EXPONENT_TWO)
    flags = f"--groups {tmp_path} --out {tmp_path}/out --prover e --effort clauses --easy-seconds 1e-9"
    assert cli.run(experiment.Options, experiment.run, "script", flags.split()) == 0
    assert re.findall(r"\| 6 \| ([\w' ]+) \| 1 \|", capsys.readouterr().out) == [
        *(contest.BASELINE, "the default", "with random lemmas")
    ]


def test_a_run_that_was_cut_short_resumes_without_the_prover_and_refuses_other_problems(
    run, data, tmp_path, capsys
):
    out = shutil.copytree(run, tmp_path / "run")
    (out / "rankers.json").unlink()
    with pytest.raises(BadInput, match="is not finished"):
        gnn.open_rankers(out)
    given = {"only": data / "train.txt", "used": data / "used.jsonl", "out": out} | SMALL
    broken = provers.faulty(tmp_path, "e", "kill -SEGV $$").eprover
    assert (
        cli.main(["lemmas", "premises", str(data / "problems"), *as_flags(given), f"--eprover={broken}"]) == 0
    )
    assert (out / "rankers.json").read_text() == (run / "rankers.json").read_text()
    assert json.loads(capsys.readouterr().out) == gnn.premises(data / "problems", **given)
    with pytest.raises(BadInput, match="holds a different experiment: the problems was '18, content"):
        gnn.premises(data / "problems", **given | {"only": None})


def test_one_problem_that_crashes_the_prover_stops_no_run_and_a_broken_prover_does(data, tmp_path):
    (tmp_path / "odd.p").write_text("fof(g, conjecture, crash).")
    fault = f"cat > {tmp_path}/$$; exec < {tmp_path}/$$; grep -q crash {tmp_path}/$$ && kill -SEGV $$"
    problems, settings = [tmp_path / "odd.p", data / "problems/g05.p"], SMALL | {"rounds": 2}
    faulty = provers.faulty(tmp_path, "e", fault).eprover
    assert gnn.premises(problems, out=tmp_path / "one", eprover=faulty, **settings)["found"] == 1

    broken = provers.faulty(tmp_path, "e", "kill -SEGV $$").eprover
    for rounds in (0, 1):
        given = settings | {"rounds": rounds, "used": data / "used.jsonl", "out": tmp_path / f"run{rounds}"}
        with pytest.raises(ProverFailure, match=r"\.p: E ended with status -11"):
            gnn.premises(problems, eprover=broken, **given)
        assert not (given["out"] / "rankers.json").exists()


def test_a_batch_pays_for_loading_its_policy_and_survives_a_file_that_cannot_be_read(data, monkeypatch):
    clock, read = [0], Reader.read

    def load(_):
        clock[0] += 1000

    def guarded(reader, path):
        if path.stem == "g00":
            raise PermissionError(13, "Permission denied", "library.ax")
        return read(reader, path)

    monkeypatch.setattr(time, "process_time", lambda: clock[0])
    monkeypatch.setattr(ProveOptions, "open_policy", load)
    monkeypatch.setattr(Reader, "read", guarded)
    locked, proved = gnn.prove_all(find([data / "problems"])[:2], prover="e", seconds=600)
    assert (locked.status, locked.note) == ("InputError", "library.ax cannot be read: Permission denied")
    assert proved.status == "Theorem" and proved.seconds > 500


def test_lists_as_people_save_them(data, theories, tmp_path):
    (tmp_path / "only").write_bytes("# mine\r\n g01 \r\n\r\nproblems\\g00.p\r\ng01".encode("utf-8-sig"))
    assert [path.name for path in find([data / "problems"], tmp_path / "only")] == ["g00.p", "g01.p"]
    rows = '{"Problem": "g00.p", "Premises": ["\'bridge\'", "g"], "by": 1}\r\n\r\n' + json.dumps(proof_of(0))
    (tmp_path / "used").write_bytes(rows.encode("utf-8-sig"))
    [(name, [premise])] = library.read_proofs(tmp_path / "used", theories).items()
    assert (name, premise.name) == ("g00", "bridge")


@pytest.mark.parametrize(
    ("flag", "text", "named"),
    [
        ("only", "g00\ng77", "line 2: there is no problem 'g77'"),
        ("only", "\n", "names no problem"),
        ("used", '\n{"problem": "g00", "premises": "bridge"}', "line 2: expected one JSON object"),
        ("used", '{"problem": "g00", "premises": ["brige"]}', "g00.p has no formula named 'brige'"),
        ("used", '{"problem": "h", "premises": []}', "no row about any of these problems"),
    ],
)
def test_a_wrong_list_is_named_before_anything_is_written(data, tmp_path, capsys, flag, text, named):
    (tmp_path / "list").write_text(text)
    assert (
        cli.main(f"lemmas premises {data}/problems --out {tmp_path}/out --{flag} {tmp_path}/list".split())
        == 2
    )
    assert re.search(rf"list\b.*{named}", capsys.readouterr().err) and not (tmp_path / "out").exists()


def test_a_batch_answers_each_problem_in_order_and_resumes(run, data, tmp_path, capsys):
    (tmp_path / "a.p").write_text("fof(a, axiom, p(1)).")
    (tmp_path / "b.p").write_text("fof(a, axiom,")
    (tmp_path / "c.p").write_text("fof(a, axiom, p). fof(g, conjecture, q).")
    command = f"lemmas prove {data}/problems/g19.p {tmp_path} --premises {run} --out {tmp_path}/out".split()
    assert cli.main(command) == 2
    printed, message = capsys.readouterr()
    statuses = ["Theorem for g19", "Inappropriate for a", "InputError for b", "CounterSatisfiable for c"]
    assert re.findall("% SZS (?:status )?(.*)", printed) == statuses and "b.p, line 1" in message

    (tmp_path / "b.p").unlink()
    assert (
        cli.main([*command, "--proof", f"--eprover={provers.faulty(tmp_path, 'e', 'kill -SEGV $$').eprover}"])
        == 0
    )
    assert f"file('{data}/problems/library.ax', fact_19)" in capsys.readouterr().out
    (tmp_path / "c.p").write_text("fof(a, axiom, q). fof(g, conjecture, q).")
    answers = gnn.prove_all([data / "problems/g19.p", tmp_path / "c.p"], premises=run, out=tmp_path / "out")
    assert [(one.status, one.premises, one.proof) for one in answers] == [
        ("Theorem", ("fact_19", "bridge"), ""),
        ("Theorem", ("a",), ""),
    ]


def test_by_default_the_schedule_has_all_the_time_and_lemmas_go_in_front_of_it(data):
    problem = data / "problems/g00.p"
    assert gnn.prove(problem, prover="e").found_by == "the prover's schedule on the whole problem"
    assert gnn.prove(problem, prover="e", steps=1).found_by == "the lemmas of member 0 on the whole problem"
    answer = gnn.prove(problem, prover="e", steps=1, max_clauses=3, proof=False)
    assert (answer.status, answer.member, answer.proof) == (
        "Theorem",
        None,
        "",
    ) and "--max-clauses 3" in answer.note


def test_proving_with_the_network_imports_no_jax(run, data):
    script = f"""
import gnn, sys
assert gnn.prove({str(data / "problems/g19.p")!r}, premises={str(run)!r}, ranker="network").found_by.endswith("network")
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=toy.ROOT, check=True)


def test_the_demo(tmp_path, monkeypatch):
    monkeypatch.setattr("vampire_bridge.closures.DEPTHS", (1,))
    _, summary, table = gnn.demo_premises(
        out=tmp_path, theorems=6, heldout=2, rounds=1, round_seconds=9, seconds=9
    )
    assert "| 9 | portfolio | 2 |" in table and summary["prover"].startswith("E")
    assert len(read_rows(tmp_path / "premises/proofs.jsonl")) == 4
