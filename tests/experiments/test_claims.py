"""The protocol's choices, through real sweeps and comparisons. Training and evaluation are scripted here."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import plpo_jax
from experiments.claims import causes, comparison, ideal, plpo, proofaug, protocol, recipe, start, t_rl
from experiments.claims.comparison import Claim
from lean_bridge import Problem, read_problems, write_problems
from lean_bridge.problem import Place
from plpo_jax import BadInput, Estimate, RunStopped, advantages, flags
from plpo_jax.proving.attempting import EvalRun
from plpo_jax.proving.runs import TrainRun
from plpo_jax.runs import folder, records


def options(out, **more):
    return protocol.Options(**{"out": out, "parallel": 0, "seeds": 2, "learning_rates": (1e-4, 3e-4)} | more)


@pytest.fixture
def calls(monkeypatch):
    """Each call's settings are built as usual. The lower rate is the best on validation, and the worst on the test."""
    made = []

    def train(run, _):
        made.append(run)
        share = run.training.optimiser.learning_rate * 1000
        row = {
            "iteration": 1,
            "rejection_rate": share,
            "failed_groups": 0.5,
            "pass_rate": 0.2,
            "samples": 320,
            "seconds": 1.0,
        }
        with folder.claim(run.out, "train", run.describe(run.training).noting(label=run.label)):
            records.write_rows(run.out / "metrics.jsonl", [row])
            records.write_text(run.out / "checkpoints/1/weights", run.label)

    def evaluate(run, *_):
        made.append(run)
        rate = folder.read_manifest(run.model)["experiment"]["learning_rate"] if run.model != "start" else 0
        best = (rate == 1e-4) == run.problems.endswith("validation.jsonl")
        samples = [
            {"solved": True, "tactics": {"omega": 1, "rw": 1}},
            {"solved": False, "tactics": {"junk": 1}},
        ]
        rows = [
            {"index": i, "id": i, "prompt": "", "samples": [samples[i > 1 + 5 * best]] * 32}
            for i in range(10)
        ]
        with folder.claim(run.out, "eval", run.describe(run.evaluation)):
            records.write_rows(run.out / "attempts.jsonl", rows)
            records.write_json(
                run.out / "summary.json", {"entropy": 1.0, "samples": 32, "pass_at_1": best, "pass_at_8": 1}
            )

    monkeypatch.setattr(TrainRun, "execute", train)
    monkeypatch.setattr(EvalRun, "execute", evaluate)
    monkeypatch.setattr("gc.collect", lambda: None)  # slow, and these runs have no weights to free
    monkeypatch.setattr(plpo_jax, "write_report", lambda *_: None)
    monkeypatch.setattr(protocol, "generated", lambda out, _: start.Start("start", out, start.SAMPLING))
    return made


def test_every_method_gets_the_same_budget_and_only_the_validated_rate_is_tested(calls, tmp_path, capsys):
    replace(t_rl.COMPARISON, figures=("tactic_diversity",)).run(options(tmp_path))
    replace(plpo.COMPARISON, methods=("plpo", "gspo"), claims=plpo.COMPARISON.claims[2:3]).run(
        options(tmp_path)
    )
    trained = [run for run in calls if isinstance(run, TrainRun)]
    assert len(trained) == len({run.out for run in trained}) == 6 * (2 + 2)
    schedules = [(run.training.schedule, run.refining.refinement_share) for run in trained]
    budgets = {(s.prompts * (1 + share) * s.group_size, s.minibatch * s.group_size) for s, share in schedules}
    assert budgets == {(320, 64)}
    tested = {run.label: run.training for run in trained if "tested" in run.out.parts}
    assert {own.optimiser.learning_rate for own in tested.values()} == {1e-4}
    assert {own.schedule.seed for own in tested.values()} == {1}
    for name, advantage in (("t-rl", "pass-at-k"), ("t-rl-loo-minus-one", "pass-at-k-loo-minus-one")):
        own = tested[name]
        assert (own.schedule.group_size, own.objective.k, own.objective.advantage) == (32, 4, advantage)
    printed = capsys.readouterr().out
    assert "| gspo | 70.0% | 20.0% | 0.0001 |" in printed and "| Pass@1 (%) | gspo | 2 | 20.0 (" in printed
    assert "| Tactic diversity | grpo | 2 | 2.000 |" in (tmp_path / "t_rl.md").read_text()
    with pytest.raises(BadInput, match="--prompts was 40"):
        plpo.COMPARISON.run(options(tmp_path, prompts=20))


@pytest.mark.parametrize("script", [plpo, proofaug, t_rl])
def test_each_claim_is_about_methods_that_are_run(script):
    own = script.COMPARISON
    assert {method for claim in own.claims for method in (claim.higher, claim.lower)} == set(own.methods)
    for method in own.methods:
        run = flags.build(TrainRun, {"model": "m", "out": "o"} | protocol.Options().arm(method))
        schedule = run.training.schedule
        assert schedule.prompts * (1 + run.refining.refinement_share) * schedule.group_size == 320


def test_a_setting_in_which_nothing_is_rejected_is_refused(calls, tmp_path):
    with pytest.raises(RunStopped, match="cannot tell the methods apart"):
        plpo.COMPARISON.run(options(tmp_path, learning_rates=(0.0,)))
    with pytest.raises(BadInput, match="t-rl cannot divide"):
        t_rl.COMPARISON.run(options(tmp_path, prompts=25))


def test_claims_are_judged_with_a_correction_for_their_number():
    results = [(0.1, 0.0), (-0.1, 0.01), (0.1, 0.03), (0.0, None)]
    measured = [Estimate("ara", "a", 3, 0.5, 0, 1, difference, p=p) for difference, p in results]
    table = comparison.judged([Claim("ara", "a", "b", "")] * 4, measured)
    assert [row[-1] for row in table[1:]] == ["holds", "reversed", "not shown", "not shown"]


def test_real_theorems_are_validated_on_whole_training_files_that_rl_leaves_out(tmp_path):
    problems = [
        Problem(
            f"p{n}", "", f"theorem t : {n} = {n}", place=Place("core", f"{n // 3}.lean", "digest", f"p{n}", 1)
        )
        for n in range(12)
    ]
    write_problems(tmp_path / "train.jsonl", problems[:9])
    write_problems(tmp_path / "heldout.jsonl", problems[9:])
    found = start.extracted(tmp_path / "out", start.Sizes(validation=4, test=2), tmp_path, "owner/model")
    train, validation, test = (
        set(read_problems(found.folder / f"{n}.jsonl")) for n in ("train", "validation", "test")
    )
    assert (len(train), len(validation), len(test)) == (6, 3, 2)
    assert len({one.place.file for one in validation}) == 1
    assert train | validation == set(problems[:9]) and test < set(problems[9:])
    with pytest.raises(BadInput, match="go together"):
        protocol.Options(theorems=str(tmp_path))


@pytest.mark.parametrize("baseline", ["loo", "loo_minus_one"])
def test_the_ideal_learner_climbs_pass_at_k_whichever_baseline_it_has(baseline):
    rates = np.array([0.02, 0.3, 0.9])
    gradient = ideal.expected_gradient(partial(advantages.pass_at_k, k=4, baseline=baseline), 32)
    exact = 4 * (1 - rates) ** 3 * rates * (1 - rates)
    np.testing.assert_allclose(gradient(rates), exact, rtol=1e-3)
    (after,) = ideal.trained(gradient, rates, [ideal.STEP])
    moved = np.log(after / (1 - after)) - np.log(rates / (1 - rates))
    np.testing.assert_allclose(moved, ideal.STEP * exact / np.sqrt(np.mean(exact**2)), rtol=1e-3)


def test_each_suspect_is_changed_alone_and_at_the_same_budget(calls, tmp_path, capsys):
    causes.run(options(tmp_path, learning_rates=(1e-4,)))
    tested = {r.label: r.training for r in calls if isinstance(r, TrainRun) and "tested" in r.out.parts}
    for name in ("t-rl", "proofaug-plus-pass-at-k"):
        own = tested[name]
        assert tested[f"{name}, k = 1"] == replace(own, objective=replace(own.objective, k=1))
    wide = tested["proofaug-plus-pass-at-k, groups of 32"].schedule
    assert (wide.prompts, wide.group_size, wide.minibatch) == (10, 32, 2)
    assert "| direct-replacement | 0.0% | 2.00 | 2.00 |" in capsys.readouterr().out


def test_the_recipe_is_the_best_that_costs_no_more_time_and_no_statements():
    scores = {
        "grpo, worse": (90, 0.1, 0.1),
        "grpo": (40, 0.2, 0.5),
        "slow": (41, 0.9, 0.9),
        "narrow": (10, 0.8, 0.4),
        "good": (40, 0.4, 0.5),
        "fair": (10, 0.3, 0.9),
    }
    assert recipe.chosen({name: recipe.Score(*own) for name, own in scores.items()}) == ("grpo", "good")


def test_the_preset_is_the_recipe_that_was_tested():
    def built(**values):
        shared = {"model": "m", "out": "o", "scale": "tiny", "proof_seconds": 2}
        return replace(flags.build(TrainRun, shared | values), preset="plpo")

    arm = recipe.RECIPES["expert-iteration, groups of 8, half the rate"].arm(protocol.Options())
    lengths = {
        name: value for name, value in arm.items() if name not in ("preset", "group_size", "minibatch")
    }
    assert built(**arm) == built(preset="self-imitation", **lengths)
