"""`plpo sweep`: its plan, and real runs in workers, on Ray and from a Slurm array's script."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import plpo_jax
from plpo_jax import BadInput, losses
from plpo_jax.cli import main as cli
from plpo_jax.proving import sweeps
from plpo_jax.proving.sweeps import running, worker
from plpo_jax.proving.sweeps.plan import plan
from plpo_jax.runs import folder
from plpo_jax.runs.records import read_rows
from tests import offline, toy
from tests.plpo_jax.training.test_tracking import history

BASE = {"model": "m", "problems": "p", "out": "o"}
YAML = """
preset: plpo
task: tests.toy:Letters
prompts: 6
minibatch: 2
micro-batch-tokens: 128
group-size: 4
iterations: 1
max_prompt_tokens: 12
max_response_tokens: 8
learning_rate: 1e-2
seeds: 1
"""
ARMS = """
arms:
  killed:
  ours: {temperature: 0.7}
"""


class Tested(toy.Letters):
    __test__ = False

    def __init__(self, problems=None):
        pass


def by_arm(**given):
    return {job.arm: job for job in plan(BASE | given).jobs}


@pytest.fixture
def planned(monkeypatch, tmp_path):
    """The jobs of a command, which runs none."""

    def jobs(*arguments):
        seen = []
        monkeypatch.setattr(sweeps, "sweep", lambda **given: seen.extend(plan(given).jobs) or [])
        assert cli.main(["sweep", *arguments]) == 0
        return seen

    monkeypatch.chdir(tmp_path)
    return jobs


def test_flags_a_file_and_keywords_give_the_same_runs(planned):
    grid = {"learning_rate": np.array([1e-4, 3e-4]), "mix_weights": [(1, 1), (3, 1)], "remat": [False]}
    given = {
        "preset": ["plpo", "t-rl"],
        "grid": grid,
        "seeds": 2,
        "seed": 5,
        "group_size": 8,
        "repair": "off",
    }
    jobs = plan(BASE | given | {"test": "t.jsonl", "test_settings": {"samples": 4}, "temperature": 0.9}).jobs
    words = "plpo t-rl --model m --problems p --out o --seeds 2 --seed 5 --group-size 8 --repair off --test t.jsonl"
    words += " --temperature 0.9 --test-settings samples=4 --grid learning-rate=1e-4,3e-4 --grid"
    assert planned(*words.split(), "mix-weights=1 1,3 1", "remat=no") == jobs
    Path("s.yaml").write_bytes(
        "\ufeffPreset: [plpo, t-rl]\r\nmodel: m\r\nproblems: p\r\n\r\n"
        "seeds: 9\r\nseed: 5\r\ngroup-size: 8\r\nrepair: off\r\n"
        "temperature: 0.9\r\ntest: t.jsonl\r\ntest-settings: {samples: 4}\r\ngrid:\r\n  Learning-Rate: [1e-4, 3e-4]\r\n"
        "  mix_weights: [[1, 1], [3, 1]]\r\n  remat: off\r\n".encode()
    )
    assert planned("--config", "s.yaml", "--out", "o", "--seeds", "2") == jobs

    assert [job.seed for job in jobs] == [5] * 8 + [6] * 8
    last, place = jobs[-1], Path("o/t-rl,learning-rate=0.0003,mix-weights=3_1,remat=False")
    assert (last.arm, last.folder) == (
        "t-rl, learning-rate=0.0003, mix-weights=3 1, remat=False",
        place / "seed-6",
    )
    assert last.training["group_size"] == 8  # given, so it wins over the preset, although it is the default
    places = {"model": place / "seed-6", "out": place / "seed-6-on-t"}
    assert last.test == {"problems": "t.jsonl", "samples": 4, "seed": 6, "remat": False, **places}


def test_each_run_has_a_folder_within_the_sweeps_and_its_own_checkpoints():
    arms = {"../up": {}, "..": {}, ".._up": {"loss": losses.gspo}, "x" * 300: {}, "λ = 1": {}}
    jobs = by_arm(arms=arms, preset="grpo", checkpoints="gs://bucket/sweep/", seeds=1)
    assert {job.folder.resolve().parent.parent for job in jobs.values()} == {Path("o").resolve()}
    assert (
        len({job.folder for job in jobs.values()}) == 5
        and max(len(str(j.folder)) for j in jobs.values()) < 150
    )
    own = jobs[".._up"]
    assert (own.training["preset"], own.training["loss"]) == ("grpo", "plpo_jax.losses:gspo")
    assert own.training["checkpoints"] == f"gs://bucket/sweep/{own.folder.relative_to('o')}"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"grid": {"learning_rte": [1]}}, "did you mean learning_rate"),
        ({"grid": {"group_size": [4, 1]}}, "the arm group-size=1: --group-size must be at least 2"),
        ({"grid": {"k": []}}, "no value for k"),
        ({"grid": {"learning_rate": [1, 1.0]}}, "given twice"),
        ({"grid": {"seed": [0, 1]}}, "--seeds"),
        ({"grid": {"out": ["a", "b"]}}, "no arm's"),
        ({"grid": {name: range(1, 101) for name in ("k", "prompts", "minibatch", "turns")}}, "limit is 1000"),
        ({"grid": {"k": [2]}, "arms": {"a": {"k": 3}}}, "given k twice"),
        ({"arms": {"a": {}, "A": {}}}, "differ too little"),
        ({"arms": ["a"]}, "arms must map"),
        ({"seeds": 0}, "--seeds must be greater than 0"),
        ({"test_settings": {"samples": 2}}, "needs --test"),
        ({"test": "t", "test_settings": {"samples": 0}}, "--test-settings: --samples must be"),
        ({"distributed": True}, "one host each"),
        ({"vllm_urls": ["http://127.0.0.1:1"]}, "replace each other's weights"),
        ({"task": toy.Letters(), "parallel": 2}, "cannot see a Task object"),
        ({"only": 3}, "--only must be below 3"),
    ],
)
def test_a_sweep_that_cannot_be_run_is_refused_before_anything_is_written(given, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        plpo_jax.sweep(**BASE | {"out": tmp_path / "o"} | given)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: [a]", "grid must map"),
        ("grid: {k: [[[1]]]}", "k must not be nested"),
        ("version: 2", "later release"),
    ],
)
def test_a_wrong_file_is_named(text, message, tmp_path):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(BadInput, match=f"s.yaml: .*{message}"):
        plan(BASE | {"config": tmp_path / "s.yaml"})


def test_input_that_every_run_refuses_is_bad_input(tmp_path, capsys):
    assert (
        cli.main(f"sweep --model m --problems {tmp_path}/none.jsonl --out {tmp_path}/o --parallel 0".split())
        == 2
    )
    assert "none.jsonl" in capsys.readouterr().err.splitlines()[-1]


def test_each_worker_gets_its_own_gpus_and_its_share_of_the_lean_workers(monkeypatch, tmp_path):
    seen = set()

    def do(self, job):
        seen.add(
            (self._environment["CUDA_VISIBLE_DEVICES"], worker._ready({}, self._sharing)["lean_workers"])
        )

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4,5,6,7")
    monkeypatch.setattr(worker.Worker, "do", do)
    monkeypatch.setattr(worker, "_lean_workers", lambda _: 16)
    plpo_jax.sweep(**BASE | {"out": tmp_path}, gpus_per_run=2, seeds=4)
    assert seen == {("3,4", 8), ("5,6", 8)}
    with pytest.raises(BadInput, match="need 6 GPUs, and this host has 5"):
        plpo_jax.sweep(**BASE | {"out": tmp_path}, gpus_per_run=2, parallel=3, seeds=9)


def test_runs_in_the_calling_process_share_their_compilations(monkeypatch, tmp_path, request):
    def attempt(job):
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)  # this program compiles at once
        jax.jit(lambda x: x + 1)(1)
        stored.append(set((tmp_path / "compiled").iterdir()))

    stored, suites = [], jax.config.jax_compilation_cache_dir
    request.addfinalizer(lambda: jax.config.update("jax_compilation_cache_dir", suites))
    jax.config.update("jax_compilation_cache_dir", None)
    monkeypatch.setattr(running, "attempt", attempt)
    plpo_jax.sweep(**BASE | {"out": tmp_path}, parallel=0, seeds=2)
    assert stored[0] and stored[0] == stored[1]
    assert jax.config.jax_compilation_cache_dir is None


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """The flags of a sweep, after one of it with another arm whose process is killed."""
    root = tmp_path_factory.mktemp("a sweep's")
    (root / "both.yaml").write_text(YAML + ARMS)
    (root / "ours.yaml").write_text(YAML + "arms: {ours: {temperature: 0.7}}")
    given = [f"--model={toy.write_model(root / 'model')}", f"--out={root / 'out'}", "--test=test"]
    given += ["--test-settings", "samples=4", "task=tests.plpo_jax.cli.test_sweep:Tested"]
    runs, do = [], worker.Worker.do

    def killing(self, job):
        if job.arm == "killed":
            self._started().kill()
        return do(self, job)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker.Worker, "do", killing)
        patch.setattr(sweeps, "sweep", lambda **given: runs.extend(running.sweep(**given)) or runs)
        assert cli.main(["sweep", *given, f"--config={root / 'both.yaml'}"]) == 1
    return root / "out/ours", [*given, f"--config={root / 'ours.yaml'}"], runs


def test_an_arm_whose_process_dies_stops_no_other_and_a_finished_one_starts_no_process(
    swept, monkeypatch, capsys
):
    arm, given, (killed, ours) = swept
    assert "got SIGKILL" in killed.error and ours == ("ours", 0, arm / "seed-0", arm / "seed-0-on-test", None)
    assert "Training 1/1" in (arm / "seed-0.log").read_text()
    assert folder.read_manifest(ours.test)["experiment"]["temperature"] == 0.6
    monkeypatch.setattr(subprocess, "Popen", None)
    assert cli.main(["sweep", *given]) == 0
    rate = json.loads((ours.test / "summary.json").read_bytes())["pass_at_1"]
    assert f"Pass@1 (%)  ours  1      {100 * rate:.1f} (" in capsys.readouterr().out


def test_a_changed_setting_is_refused_in_a_finished_run(swept, capsys):
    assert cli.main(["sweep", *swept[1], "--parallel=0", "--prompts=5"]) == 2
    assert "--prompts was 6 and is now 5" in capsys.readouterr().err


def test_a_slurm_job_is_one_run_of_the_same_sweep(swept, capsys, tmp_path):
    assert cli.main(["sweep", *swept[1], "--slurm", "--seeds=2", "--parallel=5"]) == 0
    (tmp_path / "job.sh").write_text(script := capsys.readouterr().out)
    assert "--array=0-1%5\n" in script
    for number, status, said in ((0, 0, ""), (2, 2, "plpo: --only must be below 2, the number of runs\n")):
        environment = os.environ | {"SLURM_ARRAY_TASK_ID": str(number)}
        done = subprocess.run(["sh", tmp_path / "job.sh"], env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, said)  # the first is known to be finished


@offline.needed
def test_on_ray_a_run_goes_on_and_is_tested_again_and_its_whole_history_is_tracked_offline(swept, tmp_path):
    arm = shutil.copytree(swept[0], tmp_path / "ours")
    [first] = read_rows(arm / "seed-0/metrics.jsonl")
    more = [f"--out={tmp_path}", "--ray=local", "--iterations=2", "--wandb-project=tests", "--wandb-offline"]
    script = "import os, sys; from plpo_jax.cli.main import main; from tests import offline\n"
    script += "print(main(sys.argv[1:]), offline.attempts_to_leave(os.getpid()))"
    command = [*offline.PREFIX, sys.executable, "-c", script, "sweep", *swept[1], *more]
    done = subprocess.run(command, cwd=toy.ROOT, capture_output=True, text=True, timeout=600)
    assert done.stdout.endswith("\n0 0\n"), done.stderr

    rows = read_rows(arm / "seed-0/metrics.jsonl")
    assert len(rows) == 2 and rows[0] == first
    tests = (arm / "seed-0-on-test", arm / "set-aside/seed-0-on-test")
    assert len({folder.read_manifest(test)["experiment"]["model"] for test in tests}) == 2
    assert plpo_jax.compare(tmp_path, k=[1]).estimates[0].seeds == 1
    [file] = arm.glob("seed-0/wandb/offline-run-*/*.wandb")
    assert {step: row["reward"] for step, row in history(file).items()} == {
        1: first["reward"],
        2: rows[1]["reward"],
    }
