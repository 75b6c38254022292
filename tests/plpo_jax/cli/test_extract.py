"""`plpo extract`, and the commands that take its rows."""

import json
import shutil
from dataclasses import asdict, replace

import pytest

from lean_bridge.development.background import without_comments
from lean_bridge.development.sources import Development
from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.reading import read_problems
from lean_bridge.response import fenced
from lean_bridge.settings import LeanSettings
from plpo_jax.cli.main import main
from plpo_jax.proving import feedback
from plpo_jax.proving.examples import examples, verified
from plpo_jax.proving.prompts import choose_format
from plpo_jax.proving.settings import Prompting
from plpo_jax.runs.records import read_rows
from plpo_jax.training.prompts import leaks
from tests import lake

COMPLETION = choose_format(Prompting(), has_chat_template=False)


def plpo(*arguments):
    return main(list(map(str, arguments)))


def test_each_kind_of_theorem_is_cut_where_lean_cuts_it(extracted, garden):
    problems = lake.by_name(extracted)
    assert len(problems) == 30
    for problem in problems.values():
        lines = (garden / problem.place.file).read_text().split("\n")
        assert "\n".join(lines[problem.place.line - 1 :]).startswith(problem.proof)
        assert problem.proof.startswith(problem.statement)
    cuts = {
        name: (problem.statement, problem.proof[len(problem.statement) :])
        for name, problem in problems.items()
    }
    assert cuts["Kinds.by_fields"][1].startswith(" where\n")
    assert cuts["Kinds.with_termination"][1].endswith("decreasing_by omega")
    assert cuts["Kinds.with_helper"][1].endswith("Nat.le_add_left m m")
    assert cuts["Kinds.let_and_match"][0].endswith("some _ => k) = 1")
    assert cuts["Kinds.odd_eq"][0] == "@[simp] theorem odd_eq : ∀ n, odd n = !even n"
    assert cuts["Kinds.a_fact"] == ("fact a_fact says (double 2 = 4)", " because rfl")
    assert cuts["Kinds.after_in"][0] == "theorem after_in : succ a = a + 1"
    assert cuts["Kinds.decorated"][0].startswith("/-- A doc comment")
    assert cuts["at_the_root"][1] == " := rfl"


def test_what_is_left_out_is_counted(extracted):
    summary = json.loads((extracted / "summary.json").read_text())
    assert summary["left_out"] == {"generated": 2, "sorry": 1, "unproved_lemma": 1, "unbuilt": 1}
    assert summary["train"] + summary["heldout"] == 30


def test_a_prompt_holds_the_goal_the_definitions_and_earlier_theorems_but_nothing_later(extracted):
    problems = lake.by_name(extracted)
    included = COMPLETION.prompt(problems["Kinds.included"]).text
    assert included.endswith("small : a < b\n⊢ a ≤ b\n-/\n\ntheorem included : a ≤ b")
    hidden = COMPLETION.prompt(problems["Kinds.uses_hidden"]).text
    assert "def double (n : Nat) : Nat := n + n" in hidden
    assert problems["Kinds.hidden"].proof in hidden
    assert "theorem odd_eq" in COMPLETION.prompt(problems["Kinds.even_eq"]).text
    for problem in problems.values():
        text = COMPLETION.prompt(problem).text
        for other in problems.values():
            earlier = other.home == problem.home and other.place.line < problem.place.line
            assert earlier or without_comments(other.proof) not in text
        assert "still_open" not in text


def test_a_background_is_cut_to_the_limit_and_gives_way_to_feedback(extracted):
    problem = lake.by_name(extracted)["Kinds.the_last"]
    for limit in (60, 150, 300):
        form = replace(COMPLETION, fits=lambda prompt, limit=limit: len(prompt.text) <= limit)
        assert limit - 130 < len(form.prompt(problem).text) <= limit
    revised = feedback.revision(form, problem, f"{problem.statement} := by simp", [], form.fits)
    assert form.fits(revised)
    assert "⊢ double 4 ≠ 0" in revised.text
    assert Problem.from_dict(json.loads(json.dumps(asdict(problem)))) == problem


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    out, modules = (
        tmp_path_factory.mktemp("core"),
        ["List.Nat.Count", "List.Nat.Erase", "List.Nat.Modify", "Nat.MinMax"],
    )
    modules = [f"Init.Data.{name}" for name in (*modules, "List.Nat.InsertIdx", "Array.InsertIdx")]
    assert plpo("extract", "core", "--out", out, "--heldout-share", 0.4, "--modules", *modules) == 0
    return out


@pytest.mark.parametrize("source", ["extracted", "core"])
def test_no_held_out_proof_is_in_a_training_prompt_or_target_and_twins_stay_together(request, source):
    out = request.getfixturevalue(source)
    training, held_out = (read_problems(out / f"{side}.jsonl") for side in ("train", "heldout"))
    whole = choose_format(Prompting(), has_chat_template=True)
    seen = "\n".join(
        f"{form.prompt(one).text}{form.reference(one)}" for one in training for form in (COMPLETION, whole)
    )
    assert without_comments(training[-1].proof) in seen
    assert [one.id for one in held_out if without_comments(one.proof) in seen] == []
    for key in (lambda one: one.place.file, lambda one: one.place.name.rpartition(".")[2]):
        assert not set(map(key, training)) & set(map(key, held_out))


def test_a_place_of_core_gets_more_imports_unless_they_hold_its_own_theorems(core):
    problems = [one for side in ("train", "heldout") for one in read_problems(core / f"{side}.jsonl")]
    plain = next(one for one in problems if one.place.file == "Init/Data/Array/InsertIdx.lean")
    modules = ["Init.Data.Array.InsertIdx", "Init.Data.Array", "Init.Grind"]
    widened, other = Development(LeanSettings()).importing([plain, Problem("t", "", "theorem t")], modules)
    assert (widened.header, other.header) == ("import Init.Grind\n", "")
    with LeanPool(LeanSettings(lean_workers=1)) as pool:
        for problem, works in ((plain, False), (widened, True)):
            with pool.goals(problem) as goals:
                assert goals.step(goals.root, "have : ∀ n : Nat, n < n + 1 := by grind").ran == works


def test_a_runs_own_holdout_is_not_quoted_either(extracted):
    prompts = {name: COMPLETION.prompt(problem) for name, problem in lake.by_name(extracted).items()}
    gives_away = leaks([prompts["Kinds.hidden"]])
    assert [gives_away(prompts[f"Kinds.{name}"]) for name in ("hidden", "uses_hidden", "by_arms")] == [
        True,
        True,
        False,
    ]


def test_verify_takes_the_rows_of_core(core, tmp_path, capsys):
    rows = read_rows(core / "heldout.jsonl")
    attempts = [row | {"response": fenced(row["proof"])} for row in rows]
    attempts += [row | {"response": fenced(f"{row['statement']} := by apply {row['name']}")} for row in rows]
    (tmp_path / "attempts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in attempts))
    capsys.readouterr()
    assert plpo("verify", tmp_path / "attempts.jsonl") == 0
    verdicts = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(one["id"], one["proved"]) for one in verdicts] == [
        (r["id"], ok) for ok in (True, False) for r in rows
    ]


def test_fine_tuning_takes_every_kind_of_proof_and_drops_a_wrong_one(extracted, garden):
    problems, lean = list(lake.by_name(extracted).values()), LeanSettings(lean_project=garden)
    wrong = replace(problems[0], proof=f"{problems[0].statement} := by skip")
    pairs = examples(verified([*problems, wrong], lean), ["proofs"], COMPLETION, lean, lambda _: True)
    assert [prompt.data for prompt, _ in pairs] == problems
    written = [
        replace(p.data, proof=COMPLETION.answer(p.data, text, truncated=False)[9:-4]) for p, text in pairs
    ]
    assert verified(written, lean) == written


@pytest.mark.parametrize(
    "proof",
    [
        "theorem t : ∀ n : Nat, 0 + n = n := fun n =>\n  Nat.zero_add n",
        "theorem t : ∀ n : Nat, 0 + n = n\n  | 0 => rfl\n  | n + 1 => congrArg (· + 1) (t n)",
        "theorem t : ∀ n : Nat, 0 + n = n :=\n  by omega",
        "theorem t : 1 = 1 ∧ 2 = 2 where\n  left := rfl\n  right := rfl",
    ],
)
def test_completion_style_writes_any_proof_of_a_problem_with_a_header(pool, saved_rows, proof):
    (problem,) = saved_rows([{"statement": proof}])
    assert pool.verify(
        problem, COMPLETION.answer(problem, COMPLETION.reference(problem), truncated=False)
    ).proved


@pytest.fixture
def saved_rows(tmp_path):
    def read(rows):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return read_problems(tmp_path / "rows.jsonl")

    return read


def test_a_second_run_does_only_what_is_missing_or_changed(garden, extracted, tmp_path):
    project, out = (
        shutil.copytree(garden, tmp_path / garden.name),
        shutil.copytree(extracted, tmp_path / "out"),
    )
    (out / "files" / "Garden.Modern.json").unlink()
    bare = project / "Garden" / "Bare.lean"
    bare.write_text(bare.read_text() + "\ntheorem brand_new : True := .intro\n")
    times = {file: file.stat().st_mtime_ns for file in (out / "files").iterdir()}
    assert plpo("extract", project, "--out", out, "--heldout-share", 0.2) == 0
    assert [file.name for file in times if file.stat().st_mtime_ns != times[file]] == ["Garden.Bare.json"]
    assert set(lake.by_name(out)) == {"brand_new", *lake.by_name(extracted)}


def test_bad_sources_get_one_message(garden, tmp_path, capsys):
    def refusal(*arguments):
        assert plpo("extract", *arguments, "--out", tmp_path / "out") == 2
        return capsys.readouterr().err

    unbuilt = shutil.copytree(lake.GARDEN, tmp_path / "unbuilt")
    assert "Run `lake build`" in refusal(unbuilt)
    (unbuilt / "lean-toolchain").write_text("leanprover/lean4:v4.9.0\n")
    assert "pins Lean 4.9.0" in refusal(unbuilt)
    assert "nor a folder with a lakefile" in refusal(tmp_path)
    assert "no built module named Garden.Nope" in refusal(garden, "--modules", "Garden.Bare", "Garden.Nope")
    assert "no Lean file under --modules" in refusal("core", "--modules", "Init.Dat")
    assert not (tmp_path / "out").exists()


def test_the_demo_trains_on_core_and_its_model_serves_the_other_commands(tmp_path, capsys):
    out, modules = tmp_path / "demo", ["Init.Data.Nat.MinMax", "Init.Data.List.Nat.Erase"]
    sizes = ["--proofs", 16, "--heldout", 4, "--epochs", 1, "--iterations", 1, "--prompts", 2]
    assert plpo("demo-core", "--out", out, *sizes, "--modules", *modules) == 0
    summary = json.loads((out / "summary.json").read_text())
    assert set(summary) == {"heldout_problems", "seed", "pass_at_1", "pass_at_8"}
    assert (summary["heldout_problems"], set(summary["pass_at_8"])) == (4, {"start", "end"})
    (metrics,) = read_rows(out / "plpo" / "metrics.jsonl")
    assert (metrics["bad_prompts"], metrics["long_prompts"]) == (0, 0)
    assert plpo("report", out, "--out", out / "report") == 0

    (tmp_path / "A.lean").write_text("theorem no (n : Nat) : n < n := sorry\ntheorem yes : 1 < 2 := sorry\n")
    capsys.readouterr()
    assert (
        plpo(
            "prove",
            tmp_path / "A.lean",
            "--out",
            tmp_path / "B.lean",
            "--model",
            out / "plpo",
            "--seconds",
            2,
        )
        == 0
    )
    assert [json.loads(line)["proved"] for line in capsys.readouterr().out.splitlines()] == [False, True]
