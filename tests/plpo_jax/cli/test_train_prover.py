"""`plpo train-prover` on a Lake project, and the commands that take its run."""

import json
import shutil

import jax
import numpy as np
import pytest

import plpo_jax
from lean_bridge import Problem, write_problems
from plpo_jax.cli.main import main
from plpo_jax.proving.policy import TacticPolicy
from plpo_jax.runs.records import read_rows

SIZES = {"epochs": 2, "prompts": 4, "group_size": 6, "turns": 2, "k": 2, "lean_workers": 2}
FLAGS = [part for name, value in SIZES.items() for part in (f"--{name.replace('_', '-')}", str(value))]


@pytest.fixture(scope="module")
def run(garden, tmp_path_factory):
    out = tmp_path_factory.mktemp("policy") / "run"
    assert main(["train-prover", str(garden), "--out", str(out), "--iterations", "2", *FLAGS]) == 0
    return out


def same(one, other):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, one, other)))


def test_it_fits_both_scorers_and_then_trains_that_of_moves(run):
    fitted, trained = TacticPolicy.open(run / "fitted"), TacticPolicy.open(run)
    assert same(fitted.weights["facts"], trained.weights["facts"])
    assert not same(fitted.weights["moves"], trained.weights["moves"])
    first, last = read_rows(run / "fitted" / "metrics.jsonl")
    assert last["loss"] < first["loss"]
    assert [row["iteration"] for row in read_rows(run / "trained" / "metrics.jsonl")] == [1, 2]


def test_a_resumed_run_from_python_on_the_extracted_folder_is_the_same(run, garden, tmp_path):
    for iterations in (1, 2):
        summary = plpo_jax.train_prover(
            run / "data", out=tmp_path, lean_project=garden, iterations=iterations, **SIZES
        )
    assert summary == json.loads((run / "summary.json").read_text())
    assert same(TacticPolicy.open(tmp_path).weights, TacticPolicy.open(run).weights)
    with pytest.raises(plpo_jax.BadInput, match="--turns was 2 and is now 3"):
        plpo_jax.train_prover(run / "data", out=tmp_path, lean_project=garden, **SIZES | {"turns": 3})


def test_prove_asks_the_policy(run, tmp_path, monkeypatch):
    asked, menu = [], TacticPolicy.menu
    monkeypatch.setattr(TacticPolicy, "menu", lambda self, at: asked.append(at.view.target) or menu(self, at))
    (tmp_path / "A.lean").write_text("theorem t (a b : Nat) (h : a < b) : a ≠ b := by\n  sorry\n")
    (result,) = plpo_jax.prove(tmp_path / "A.lean", tmp_path / "B.lean", model=run, steps=100)
    assert result.proved and asked[0] == "a ≠ b"


def test_eval_and_the_report_show_its_results_and_proofs(run, tmp_path, capsys):
    claims = {"true": "a < a + 1", "false": "a + 1 < a", "bad": "no_such a"}
    write_problems(
        tmp_path / "p.jsonl",
        [Problem(id, "", f"theorem t (a : Nat) : {c} := by") for id, c in claims.items()],
    )
    for name, model in (("policy", [str(run)]), ("plain", [])):
        given = ["--problems", str(tmp_path / "p.jsonl"), "--out", str(tmp_path / name), "--steps", "30"]
        assert main(["eval", *model, *given, "--lean-workers", "1"]) == 0
        summary = json.loads(capsys.readouterr().out)
        assert (summary["pass_at_1"], summary["problems"], summary["bad_prompts"]) == (0.5, 2, 1)
        assert [path.name for path in (tmp_path / name / "proofs").iterdir()] == ["1-true.lean"]
    page = plpo_jax.write_report([run, tmp_path / "policy"], tmp_path / "report").read_text()
    assert "trained on Lean&#39;s verdicts" in page and "fitted to the authors" in page
    assert "a &lt; a + 1" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train-prover {tmp} --out {tmp}/out", "is not `core`"),
        ("train-prover core --out {tmp}/out --k 99", "--k must be at least 2, and at most --group-size"),
        ("train-prover {tmp}/plain --out {tmp}/out", "is no place in a file"),
        ("eval {run} --problems {tmp}/plain/train.jsonl --rounds 2", "a search makes one attempt"),
        ("eval some/model --problems {tmp}/plain/train.jsonl --seconds 2", "are for the search"),
        ("eval {run} --problems {tmp}/plain/train.jsonl --steps 0", "--steps must be a positive number"),
        ("eval {tmp}/later --problems {tmp}/plain/train.jsonl", "a policy of format 3"),
        ("export {run} --out {tmp}/export", "train-prover"),
    ],
)
def test_bad_input_is_named(run, tmp_path, capsys, arguments, message):
    (tmp_path / "plain").mkdir()
    write_problems(tmp_path / "plain" / "train.jsonl", [Problem("t", "", "theorem t : True := by")])
    manifest = shutil.copytree(run / "fitted", tmp_path / "later") / "run.json"
    manifest.write_text(manifest.read_text().replace('"policy_format": 2', '"policy_format": 3'))
    assert main(arguments.format(tmp=tmp_path, run=run).split()) == 2
    assert message in capsys.readouterr().err
