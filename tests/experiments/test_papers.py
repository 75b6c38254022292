"""The full-scale scripts, and the launches in the manual: their flags parse, and give the papers' settings."""

import importlib
import os
import re
import shlex
import subprocess

import pytest

from plpo_jax.cli import options
from tests import toy

PAPERS = toy.ROOT / "experiments" / "papers"


@pytest.fixture
def commands(tmp_path):
    """The options of each command that a line of shell would run."""
    for program in ("plpo", "python"):
        (tmp_path / program).write_text('#!/bin/sh\nprintf "%s\\t" "$@"; echo\n')
        (tmp_path / program).chmod(0o755)
    (tmp_path / "mathlib4").mkdir()
    (tmp_path / "mathlib4" / "lakefile.lean").touch()

    def parse(line):
        first, *rest = line.split("\t")[:-1]
        module = rest.pop(0) if first == "-m" else f"plpo_jax.cli.{first}"
        return options.parse(importlib.import_module(module).Options, "plpo", rest)

    def run(line):
        env = {"PATH": f"{tmp_path}:{PAPERS}:{os.defpath}", "HOME": str(tmp_path), "head": "10.0.0.1"}
        printed = subprocess.check_output(["sh", "-c", line], cwd=toy.ROOT, env=env, text=True)
        return list(map(parse, printed.splitlines()))

    return run


def test_proofaug_plus(commands):
    train, evaluate = commands("proofaug-plus.sh 'my model' train.jsonl test.jsonl out")
    schedule, objective = train.training.schedule, train.training.objective
    assert (schedule.prompts, schedule.group_size, schedule.minibatch, schedule.temperature) == (
        64,
        8,
        8,
        0.6,
    )
    assert (schedule.overlap, objective.loss, objective.kl_weight) == (True, "plpo", 0)
    assert (train.training.optimiser.learning_rate, train.training.limits.max_response_tokens) == (1e-6, 3072)
    assert (train.repairing.repair, train.lean.step_seconds, train.lean.proof_seconds) == (
        "conditioned",
        120,
        180,
    )
    assert (train.model, evaluate.model, evaluate.evaluation.attempts.seeds) == (
        "my model",
        str(train.out),
        3,
    )


@pytest.mark.parametrize(("size", "tokens"), [("1.5b", (2000, 8096)), ("8b", (4000, 20_000))])
def test_t_rl(commands, size, tokens):
    train, evaluate = commands(f"SIZE={size} t-rl.sh model train.jsonl flawed.jsonl test.jsonl out")
    settings, attempts = train.training, evaluate.evaluation.attempts
    assert (settings.schedule.group_size, settings.objective.k, settings.schedule.temperature) == (32, 4, 1)
    assert (settings.limits.max_prompt_tokens, settings.limits.max_response_tokens) == tokens
    assert (train.refining.refinement_share, train.lean.proof_seconds) == (0.25, 100)
    assert (attempts.samples, attempts.rounds, attempts.temperature) == (32, 4, 0.7)
    assert (evaluate.evaluation.limits, evaluate.prompting, evaluate.lean) == (
        settings.limits,
        train.prompting,
        train.lean,
    )


@pytest.mark.parametrize(("preset", "flawed"), [("grpo", "my flaws"), ("expert-iteration", None)])
def test_only_a_baseline_that_refines_is_given_flawed_proofs(commands, preset, flawed):
    train, _ = commands(f"PRESET={preset} t-rl.sh model train.jsonl 'my flaws' test.jsonl out")
    assert train.refining.flawed_proofs == flawed


def test_lemmas(commands):
    pilot, _, table = experiments = commands("lemmas.sh tptp out --ray local")
    assert (pilot.search.expansions, pilot.episode.steps) == (5000, 50)
    assert (table.members, table.seconds, table.search.easy_seconds, table.count) == (6, 10, 1, None)
    assert {one.cluster.ray for one in experiments} == {"local"}


def test_each_launch_in_the_manual_parses(commands):
    page = (toy.ROOT / "docs" / "launching.md").read_text().replace("\\\n", "")
    lines = re.findall(r"experiments/papers/(\S+\.sh .*)", page)
    assert len(lines) >= 3
    for line in lines:
        train, evaluate = commands(line)
        assert (train.serving, train.cluster) == (evaluate.serving, evaluate.cluster)
        assert train.serving.in_use != ("--distributed" in shlex.split(line))


def test_a_script_passes_sigterm_on_and_waits_for_the_checkpoint(tmp_path):
    trainer = tmp_path / "plpo"
    trap = "trap 'sleep 0.2; echo saved; exit 143' TERM"
    trainer.write_text(f"#!/bin/sh\n{trap}\necho $1\nwhile sleep 0.05; do :; done\n")
    trainer.chmod(0o755)
    command, env = [PAPERS / "proofaug-plus.sh", *"abcd"], {"PATH": f"{tmp_path}:{os.defpath}"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as script:
        assert script.stdout.readline() == "train\n"
        script.terminate()
        assert (script.wait(), script.stdout.read()) == (143, "saved\n")
