"""`plpo compare`, on real evaluations of scripted responses, so that every figure is known."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import plpo_jax
from plpo_jax import BadInput, Generated, Generator, Prompt, Response, flags
from plpo_jax.cli import main as cli
from plpo_jax.proving.runs import TrainRun
from plpo_jax.report import arms, inference, page, plots, runs
from plpo_jax.runs import folder, records
from tests import toy

SOLVED = np.random.default_rng(0).binomial(4, np.array([0.2, 0.9, 0.25])[:, None, None], (3, 3, 21))
"""Of 4 samples, by arm, seed and problem."""
ARMS = {"a": {}, "b": {"preset": "gspo-wide"}, "c": {"learning_rate": 3e-6}}
NAMES = ["plpo, learning-rate=1e-06", "gspo-wide, learning-rate=1e-06", "plpo, learning-rate=3e-06"]


class Scripted(Generator):
    def __init__(self, solved):
        self.solved = solved

    def generate(self, prompts, seeds, count):
        for index in range(len(prompts)):
            yield Generated(index, [Response("ga"[int(i < self.solved[index])]) for i in range(count)])


class Others(toy.Letters):
    def __init__(self, shared):
        self.shared = shared

    def prompts(self):
        own = super().prompts()
        return [*(Prompt(prompt.id, "other") for prompt in own[self.shared :]), *own[: self.shared]]


def training(out, seconds=1.0, done=3, **settings):
    """A run's manifest and metrics, without its weights."""
    given = {"preset": "plpo", "model": "owner/start", "out": out, "iterations": 3, "prompts": 5} | settings
    run = flags.build(TrainRun, given)
    with folder.claim(out, "train", run.describe(run.training).noting(preset=run.preset)):
        rows = [{"iteration": i, "pass_rate": i / 10, "seconds": seconds} for i in range(1, done + 1)]
        records.write_rows(out / "metrics.jsonl", rows)


def evaluation(out, solved, model=None, task=None, samples=4, **settings):
    plpo_jax.evaluate(Scripted(solved), task=task or toy.Letters(), out=out, samples=samples, **settings)
    manifest = folder.read_manifest(out)
    manifest["placement"]["model"] = manifest["experiment"]["model"] = str(model or "owner/start")
    records.write_json(out / "run.json", manifest)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    out = tmp_path_factory.mktemp("arms")
    for (name, settings), by_seed in zip(ARMS.items(), SOLVED, strict=True):
        for seed, solved in enumerate(by_seed):
            training(out / name / f"s{seed}", seconds=1 + seed, seed=seed, **settings)
            evaluation(out / name / f"s{seed}-test", solved, out / name / f"s{seed}", seed=seed)
    return out


@pytest.fixture
def copy(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "copy"))


def test_the_arms_are_found_and_tested_against_the_first(original):
    found = plpo_jax.compare(original)
    assert (found.baseline, found.problems, found.warnings) == (NAMES[0], 21, [])
    assert [(one.figure, one.arm, one.seeds) for one in found.estimates] == [
        (figure, name, 3) for figure in ("pass_at_1", "pass_at_4") for name in NAMES
    ]
    assert [one.value for one in found.estimates] == pytest.approx(
        [*SOLVED.mean((1, 2)) / 4, *(SOLVED > 0).mean((1, 2))]
    )
    _, better, same = found.estimates[:3]
    gap = inference.mean((SOLVED[1] - SOLVED[0]) / 4)
    assert (better.difference_low, better.p, better.corrected_p, better.detectable) == pytest.approx(
        (gap.value - gap.margin(), gap.p_value(), 2 * gap.p_value(), gap.detectable(0.025))
    )
    assert better.corrected_p < 0.05 < same.corrected_p


def test_a_figure_of_a_whole_run_is_paired_by_seed_alone(original):
    found = plpo_jax.compare([original / "a", original / "c"], figures="reward")
    last = found.estimates[-1]
    assert "21 problems. Those of Reward are over the seeds alone." in found.table().caption
    assert last.arm == "learning-rate=3e-06"
    assert last.p == pytest.approx(stats.ttest_rel(SOLVED[2].mean(1), SOLVED[0].mean(1)).pvalue)


def test_a_model_that_was_not_trained_is_a_baseline_with_no_seeds_to_pair(copy):
    evaluation(copy / "z", SOLVED[0, 0])
    start, first, *_ = plpo_jax.compare(copy, baseline="owner/start", k=[1]).estimates
    assert (start.low, start.high) == pytest.approx(
        stats.ttest_1samp(SOLVED[0, 0] / 4, 0).confidence_interval()
    )
    assert first.p == pytest.approx(
        inference.difference(SOLVED[0] / 4, SOLVED[0, :1] / 4, paired=False).p_value()
    )


def test_arms_that_solve_nothing_or_everything_have_the_binomial_bounds(tmp_path):
    for name, solved in (("none", 0), ("also none", 0), ("all", 4)):
        evaluation(tmp_path / name, [solved] * 21)
    none, also, every = plpo_jax.compare(
        [tmp_path / n for n in ("none", "also none", "all")], k=[1]
    ).estimates
    assert (none.arm, none.low, none.high) == pytest.approx(("none", *stats.binomtest(0, 21).proportion_ci()))
    assert (also.p, every.p) == (1, pytest.approx(stats.binomtest(21, 21).pvalue))


def test_each_way_of_not_being_like_for_like_is_a_warning(copy):
    for name in ("a/s2-test", "b/s0-test", "b/s1", "b/s1-test", "b/s2", "b/s2-test"):
        shutil.rmtree(copy / name)
    evaluation(copy / "b/s0-test", SOLVED[1, 0], copy / "b/s0", Others(shared=6), samples=8, temperature=1)
    training(copy / "d/s0", done=2, problems="owner/other")
    evaluation(copy / "d/s0-test", SOLVED[1, 0], copy / "d/s0")
    found = plpo_jax.compare(copy, k=[1])
    expected = [
        "no finished evaluation: a/s2.",
        "the 6 that all have, of 21",
        "trained on different problems",
        "budgets differ, in responses sampled: 120 for",
        "different numbers of samples: 4 for",
        "different --temperature: 0.6 for",
        "not finished in d/s0",
        "With one seed",
    ]
    assert len(found.warnings) == len(expected) and all(map(str.__contains__, found.warnings, expected))
    assert found.estimates[1].value == pytest.approx(SOLVED[1, 0, -6:].mean() / 8)


def changed(run, **experiment):
    manifest = folder.read_manifest(run)
    records.write_json(run / "run.json", manifest | {"experiment": manifest["experiment"] | experiment})


@pytest.mark.parametrize(
    ("first", "second", "warning"),
    [
        ({}, {"allow_native": True}, "--allow-native: False for x; True for y."),
        ({}, {"heartbeats": 5}, "--heartbeats: 400000 for x; 5 for y."),
        ({"lean_version": "4.9"}, {"lean_version": "4.33"}, "versions of Lean: 4.9 for x; 4.33 for y."),
        ({"seconds": 10.0}, {"seconds": 60.0}, "budgets for the search: 10 seconds for x; 60 seconds for y."),
        (
            {"seconds": 10.0},
            {"seconds": 10.0, "steps": 9},
            "budgets for the search: 10 seconds for x; 9 steps for y.",
        ),
    ],
)
def test_other_rules_or_another_budget_for_the_search_are_a_warning(copy, first, second, warning):
    changed(copy / "a/s0-test", **first)
    changed(copy / "b/s0-test", **second)
    found = plpo_jax.compare([copy / "a/s0-test", copy / "b/s0-test"], labels=["x", "y"])
    assert found.warnings[:-1] == [f"The runs were evaluated with different {warning}"]


def test_training_problems_are_known_by_their_content_and_their_filter(tmp_path):
    def warned():
        return [one for one in plpo_jax.compare(tmp_path).warnings if "trained on different" in one]

    for name, k in (("a", 2), ("b", 3)):
        (tmp_path / f"{name}.jsonl").write_text("the same")
        training(tmp_path / name, problems=tmp_path / f"{name}.jsonl", k=k)
    assert not warned()
    changed(tmp_path / "b", pass_rates=["content 1"], max_pass_rate=0.75)
    assert "with pass rates of 0 to 0.75" in warned()[0]


def test_a_label_goes_to_the_runs_that_a_folder_links_to_and_an_inner_folders_wins(original, tmp_path):
    (tmp_path / "link").symlink_to(original / "b")
    found = plpo_jax.compare(
        [tmp_path, original / "a/s0-test", original / "a"], labels=["x", "y", "z"], k=[1]
    )
    assert [(one.arm, one.seeds) for one in found.estimates] == [("x", 3), ("y", 1), ("z", 2)]


def test_with_no_problem_in_common_nothing_is_tested(original, tmp_path):
    evaluation(tmp_path, SOLVED[0, 0], task=Others(shared=0))
    found = plpo_jax.compare([original / "a", tmp_path])
    assert "nothing is tested" in found.warnings[0] and {one.p for one in found.estimates} == {None}


def test_runs_with_no_evaluation_are_compared_on_their_training_samples_with_a_warning(original):
    found = plpo_jax.compare(sorted(original.glob("[ab]/s?")))
    assert [(one.arm, one.value) for one in found.estimates] == [
        (arm, pytest.approx(0.3)) for arm in ("plpo", "gspo-wide")
    ]
    assert "training samples" in found.warnings[0]


def test_labels_stay_text_in_every_format(original, capsys):
    labels = ['=1+1, "x"', "[50%_a|b] & \\input{x} --$\x1b"]

    def printed(form):
        given = [original / "a", original / "b", "--labels", *labels, "--k", 1, "--format", form]
        assert cli.main(["compare", *map(str, given)]) == 0
        return capsys.readouterr().out

    first, second = csv.DictReader(io.StringIO(printed("csv")))
    assert (first["arm"], second["arm"]) == (f"'{labels[0]}", labels[1][:-1] + "\\x1b")
    assert float(second["difference"]) == pytest.approx((SOLVED[1] - SOLVED[0]).mean() / 4)
    assert r"\[50%\_a\|b] \& \\input{x} --\$" in printed("markdown")
    assert (
        r"{[}50\%\_a\textbar{}b] \& \textbackslash{}input\{x\} -{}-\$\textbackslash{}x1b & 3 & "
        in printed("latex")
    )
    text = printed("text")
    assert "\x1b" not in text and f"{SOLVED[1].mean() / 4:.1%}"[:-1] in text


def test_folders_with_one_label_are_one_arm(original):
    found = plpo_jax.compare([original / name for name in "abc"], labels=["x", "y", "x"], baseline="y", k=[2])
    assert [(one.arm, one.seeds) for one in found.estimates] == [("y", 3), ("x", 6)]
    assert found.warnings == ["The runs of x differ in more than their seed."]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"baseline": "nope"}, "The arms are 'plpo, learning-rate=1e-06'"),
        ({"k": [5]}, "from 1 to 4"),
        ({"k": [0]}, "from 1 to 4"),
        ({"figures": ["entropy"]}, "has no figure 'entropy'. It has pass_at_1"),
        ({"labels": ["a", "b"]}, "one for each of the 1 folders"),
    ],
)
def test_what_cannot_be_had_is_named(original, given, message):
    with pytest.raises(BadInput, match=message):
        plpo_jax.compare(original, **given)


def test_a_copy_is_compared_by_its_own_runs(copy):
    manifest = json.loads((copy / "a/s0/run.json").read_bytes())
    records.write_json(copy / "a/s0/run.json", manifest | {"notes": {"label": "renamed"}})
    assert plpo_jax.compare(copy).baseline == "renamed"


def test_the_report_draws_the_same_arms_against_samples_and_time(original):
    series = arms.named([one for one in runs.find([original]) if one.kind == "train"])
    drawn = {plot.name: plot.figure for plot in plots.training(series)}
    by_samples, by_time = (drawn[f"pass-at-1-by-{cost}"] for cost in ("samples", "seconds"))
    assert [text.get_text() for text in by_time.legends[0].get_texts()] == [
        f"{name} (3 seeds)" for name in NAMES
    ]
    np.testing.assert_allclose(by_samples.axes[0].lines[0].get_xydata(), [[40, 0.1], [80, 0.2], [120, 0.3]])
    # The seeds take 1, 2 and 3 s for an iteration.
    np.testing.assert_allclose(by_time.axes[0].lines[0].get_xydata(), [[2, 0.1], [4, 0.2], [6, 0.3]])


def test_the_report_takes_a_baseline(original, tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "training", lambda _: ())  # drawing is slow
    monkeypatch.setattr(plots, "evaluation", lambda _: ())
    command = ["report", str(original), "--out", str(tmp_path), "--baseline"]
    assert cli.main([*command, "nope"]) == 2 and not list(tmp_path.iterdir())
    assert cli.main([*command, NAMES[2]]) == 0
    assert f"Differences are from {NAMES[2]}." in (tmp_path / "index.html").read_text(encoding="utf-8")


def test_arms_that_nothing_else_tells_apart_still_have_names_of_their_own(tmp_path):
    for name, seed in (("s0", 0), ("s1", 1), ("s2", 0), ("s3", 1)):
        training(tmp_path / name, seed=seed)
    assert [one.arm for one in plpo_jax.compare(tmp_path).estimates] == ["s* #1", "s* #2"]


def test_runs_whose_held_out_attempts_were_not_kept_are_compared_over_seeds_where_they_can_be(tmp_path):
    for name, seed, rate in (("a", 0, 0.1), ("a", 1, 0.2), ("b", 0, 0.3), ("b", 1, 0.5)):
        training(out := tmp_path / f"{name}{seed}", seed=seed, holdout=4, group_size=6 if name == "a" else 8)
        row = {"iteration": 3, "samples": 6 if name == "a" else 8, "pass_at_1": rate}
        records.write_rows(out / "heldout.jsonl", [row])
    found = plpo_jax.compare(tmp_path, k=[1])
    assert found.estimates[1].p == pytest.approx(stats.ttest_rel([0.3, 0.5], [0.1, 0.2]).pvalue)
    assert (found.estimates[1].low, found.estimates[1].high) == (0, 1)
    assert "over the seeds alone" in found.warnings[0]
    assert "no figure 'pass_at_6'" in page._compared(arms.named(runs.find([tmp_path])), []).warnings[0]
