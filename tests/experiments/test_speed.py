"""The benchmark's bookkeeping, and this project's side of its GPU mode at a toy's size. Nothing is timed."""

import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

from experiments.benchmarks.speed import arithmetic, jobs, language, traffic, workloads
from experiments.benchmarks.speed.contests import SHAPES
from experiments.benchmarks.speed.jobs import Result
from experiments.benchmarks.speed.referee import OURS, Contender, Referee, against, in_memory
from plpo_jax.learner.packing import Sample
from plpo_jax.models import hugging_face
from tests import toy


def test_arithmetic_counts_what_samples_share_once():
    samples = [Sample((2, 3), (4, 5)), Sample((2, 3), (4, 6)), Sample((2, 3), (4, 6))]
    tokens, pairs, targets, in_layer = 5, 1 + 2 + 3 + 4 + 4, 3, 32 * (2 * 32 + 2 * 16 + 3 * 48)
    assert arithmetic.of_update(toy.CONFIG, samples) == 6 * (
        2 * (tokens * in_layer + pairs * 64) + targets * 16 * 32
    )


def test_the_warm_up_is_in_no_median_and_counts_once(tmp_path):
    hugging_face.write_description(tmp_path, toy.CONFIG, toy.tokenizer())
    job = replace(workloads.on_gpu(tmp_path, 2), lengths={"mixed": [], "failing": []}, texts=["a", "b"])
    result = Result(job.by_case([50, 10, 12, 5, 7]))
    assert (result.median("mixed"), result.median("failing"), result.compile_seconds) == (11, 6, 39)
    assert [job.reward(iteration, "b", 1) for iteration in range(5)] == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("work", [language.sample, language.update])
def test_the_gpu_mode_needs_only_a_config(work, tmp_path, monkeypatch):
    monkeypatch.setattr(arithmetic, "product_rate", lambda *_: 1.0)
    hugging_face.write_description(tmp_path, toy.CONFIG, toy.tokenizer())
    assert len(work(workloads.on_gpu(tmp_path, 1, groups=1, prompt=4, longest=6)).seconds["uneven"]) == 2


def test_a_ratio_is_against_the_quickest_peer_of_its_own_round(tmp_path, monkeypatch):
    times = {"ours": iter([1, 2]), "near": iter([4, 5]), "also": iter([4.5, 4]), "far": iter([9])}
    order = []

    def run(python, function, job, stem):
        order.append(function)
        return Result({"case": [99, next(times[function])]}, peak_gb=len(function))

    monkeypatch.setattr(jobs, "run", run)
    contenders = {OURS if name == "ours" else name: Contender(name, None) for name in times}
    rounds = Referee(tmp_path, tmp_path, 2).alternate("contest", contenders)
    assert order == ["ours", "near", "also", "far", "also", "near", "ours"]
    assert against("row", rounds, 1, "case").ratios == [4, 2]
    assert in_memory("row", rounds).ratio == 3 / 4


def test_a_peer_that_runs_out_of_memory_is_named_and_beats_no_one(tmp_path, monkeypatch):
    def run(python, function, job, stem):
        if function == "greedy":
            raise MemoryError
        return Result({"case": [99, len(function)]}, peak_gb=1)

    monkeypatch.setattr(jobs, "run", run)
    contenders = {name: Contender(name, None) for name in (OURS, "greedy", "peer")}
    row = against("row", Referee(tmp_path, tmp_path, 2).alternate("contest", contenders), 1, "case")
    assert (row.ratios, row.detail) == ([0.5, 0.5], "plpo-jax 8 s; peer 4 s; greedy ran out of memory")


def test_a_contenders_peak_is_not_its_parents():
    code = "from experiments.benchmarks.speed import jobs; print(jobs.peak_gb())"
    assert (
        0 < float(subprocess.check_output([sys.executable, "-c", code], cwd=jobs.ROOT)) < jobs.peak_gb() / 2
    )


def test_a_run_that_compiles_is_run_again():
    sizes, double = iter([1, 2, 2, 3]), jax.jit(lambda x: 2 * x)
    _, compiling = language.once_compiled(lambda: double(np.ones(next(sizes))))
    assert compiling > 0
    assert list(sizes) == [3]


def test_a_peer_gets_its_quickest_settings_and_is_swept_once(tmp_path, monkeypatch):
    times = {("a", 1): 5, ("b", 1): 4, ("b", 2): 3, ("b", 3): 6}
    monkeypatch.setattr(
        jobs, "run", lambda _, f, job, stem: Result({"": [0, times.pop(tuple(job.settings.values()))]})
    )
    hugging_face.write_description(tmp_path, toy.CONFIG, toy.tokenizer())
    trial, choices = Contender("peer", workloads.on_gpu(tmp_path, 1)), {"dtype": "ab", "micro": [1, 2, 3]}
    for _ in range(2):
        assert Referee(tmp_path, tmp_path, 1).best("peer", trial, choices) == {"dtype": "b", "micro": 2}


def test_a_decoding_step_reads_little_more_than_its_weights_and_the_cache_in_use():
    moved = traffic.of_step(SHAPES / "qwen2.5-1.5b")
    assert moved.least < moved.held < min(1.2 * moved.least, moved.paged)


def test_a_write_to_one_place_does_not_count_as_moving_the_array():
    def count(function):
        return traffic.accessed(
            jax.jit(function, donate_argnums=0).lower(np.ones(10_000, "f"), 3).compile().as_text()
        )

    assert count(lambda x, i: x.at[i].set(2)) < 100
    assert 80_000 <= count(lambda x, i: x * i) < 80_100
