"""Rollouts one iteration ahead of the learner, and stopping between any two iterations."""

import os
import signal
import threading
import time
from dataclasses import replace

import jax
import numpy as np
import pytest

from plpo_base import BadInput
from plpo_jax.learner.learner import Learner
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.runs.records import read_rows
from plpo_jax.task import BadPrompt
from plpo_jax.termination import Terminated
from plpo_jax.training import loop
from plpo_jax.training.train import train
from tests import toy
from tests.plpo_jax.learner import plain
from tests.plpo_jax.training.test_train import PARAMS, Awkward, rollouts, settings


def test_each_batch_is_sampled_and_measured_by_the_version_that_it_records(tmp_path, monkeypatch):
    versions, batches, samplers = [], [], []
    update, sample = Learner.update, JaxSampler.sample

    def updating(learner, minibatch, seen):
        versions.append(jax.tree.map(np.array, learner.weights()))
        batches.append(minibatch)
        return update(learner, minibatch, seen)

    def sampling(sampler, params, *rest):
        samplers.append(jax.tree.map(np.array, params))
        return sample(sampler, params, *rest)

    monkeypatch.setattr(Learner, "update", updating)
    monkeypatch.setattr(JaxSampler, "sample", sampling)
    rows = train(
        toy.model(PARAMS), toy.Letters(), tmp_path, settings(iterations=4, minibatch=6, overlap=True)
    )
    assert [row["policy_version"] for row in rows] == [0, 0, 1, 2]
    assert [{group["policy_version"] for group in groups} for groups in rollouts(tmp_path)] == [
        {0},
        {0},
        {1},
        {2},
    ]
    for row, batch, used in zip(rows, batches, samplers, strict=True):
        version, trained = versions[row["policy_version"]], [sample for sample in batch if sample.advantage]
        toy.assert_close(used, version, 0)
        for sample, logp in zip(trained, plain.logprobs(version, trained)[0], strict=True):
            if row["iteration"] == 1:  # the only update at the weights that sampled its batch
                assert sample.old_logp is None
            else:
                np.testing.assert_allclose(sample.old_logp, logp[: len(sample.response)], atol=1e-5)
        assert all(0 <= row[f"idle/{stage}"] <= 1 for stage in ("sampler", "verifier", "learner"))


def test_by_default_a_group_is_scored_while_others_are_sampled(tmp_path, monkeypatch):
    scoring, sample = threading.Event(), JaxSampler.sample

    class Telling(toy.Letters):
        def score(self, prompt, responses):
            scoring.set()
            return super().score(prompt, responses)

    def sampling(*given):
        for group in sample(*given):
            yield group
            assert scoring.wait(60)

    monkeypatch.setattr(JaxSampler, "sample", sampling)
    assert len(train(toy.model(PARAMS), Telling(), tmp_path, settings(iterations=1))) == 1


def test_a_resumed_run_drafts_from_its_earlier_rollouts(tmp_path, monkeypatch):
    train(toy.model(PARAMS), toy.Letters(), tmp_path, settings(iterations=1))
    known, sample = [], JaxSampler.sample
    monkeypatch.setattr(JaxSampler, "sample", lambda *a: known.append(a[0].earlier.state()) or sample(*a))
    train(toy.model(PARAMS), toy.Letters(), tmp_path, settings(iterations=2))
    assert known[0]


def test_the_next_batch_is_scored_during_the_update(tmp_path, monkeypatch):
    updating = threading.Event()

    class Waiting(toy.Letters):
        first_done = False

        def score(self, prompt, responses):
            assert not self.first_done or updating.wait(60)
            return super().score(prompt, responses)

        def review(self, *group):
            self.first_done = True

    update = Learner.update
    monkeypatch.setattr(Learner, "update", lambda *given: updating.set() or update(*given))
    assert len(train(toy.model(PARAMS), Waiting(), tmp_path, settings(iterations=2, overlap=True))) == 2


@pytest.mark.parametrize("overlap", [False, True])
def test_sigterm_while_scoring_or_updating_saves_a_run_that_ends_as_one_left_alone(
    tmp_path, monkeypatch, overlap
):
    whole = settings(
        {"lora_rank": 2 * overlap}, iterations=7, holdout=3, eval_every=2, minibatch=4, overlap=overlap
    )
    alone, out, update = tmp_path / "alone", tmp_path / "run", Learner.update
    train(toy.model(PARAMS), Awkward(), alone, whole)

    def hanging(*_):
        if len(read_rows(out / "metrics.jsonl")) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
            pytest.fail("the signal did not interrupt the wait")

    review = Awkward.review
    with monkeypatch.context() as patch, pytest.raises(Terminated, match="after iteration 2;"):
        patch.setattr(Awkward, "review", lambda *group: review(*group) or hanging())
        train(toy.model(PARAMS), Awkward(), out, whole)

    def terminating(learner, minibatch, seen):
        if len(read_rows(out / "metrics.jsonl")) == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return update(learner, minibatch, seen)

    with monkeypatch.context() as patch, pytest.raises(Terminated, match="after iteration 4;"):
        patch.setattr(Learner, "update", terminating)
        train(toy.model(PARAMS), Awkward(), out, whole)

    for iterations in (6, 7):
        schedule = replace(whole.schedule, iterations=iterations)
        train(toy.model(PARAMS), Awkward(), out, replace(whole, schedule=schedule))
    for name in ("metrics.jsonl", "heldout.jsonl"):
        assert toy.without_times(read_rows(out / name)) == toy.without_times(read_rows(alone / name))
    assert rollouts(out) == rollouts(alone)


class MostlyBad(toy.Letters):
    def __init__(self, good):
        self.good, self.refused = good, []

    def score(self, prompt, responses):
        if prompt.id[0] not in self.good:
            self.refused.append(prompt.id)
            raise BadPrompt("no")
        return super().score(prompt, responses)


def test_a_batch_of_only_bad_prompts_is_skipped_and_counted_and_a_resume_is_exact(tmp_path):
    def run(name, iterations, task):
        schedule = settings(iterations=iterations, prompts=2, overlap=True)
        return train(toy.model(PARAMS), task, tmp_path / name, schedule)

    rows = run("alone", 6, task := MostlyBad("a"))
    assert sum(row["bad_prompts"] for row in rows) == len(task.refused)
    for row, groups in zip(rows, rollouts(tmp_path / "alone"), strict=True):
        assert groups and row["bad_prompts"] + len(groups) == 2 * (row["bad_batches"] + 1)
    assert [row["policy_version"] for row in rows] == [0, 0, 1, 2, 3, 4]
    stop = next(row["iteration"] - 1 for row in rows[2:] if row["bad_batches"])  # its bad batch is in flight
    run("cut", stop, MostlyBad("a"))
    assert toy.without_times(run("cut", 6, MostlyBad("a"))) == toy.without_times(rows)
    assert rollouts(tmp_path / "cut") == rollouts(tmp_path / "alone")


@pytest.mark.parametrize(("most", "said", "tried"), [(2000, "the training", 24), (10, "12", 12)])
def test_a_run_with_only_bad_prompts_stops(tmp_path, monkeypatch, most, said, tried):
    monkeypatch.setattr(loop, "MOST_BAD", most)
    with pytest.raises(BadInput, match=f"none of {said} problems"):
        train(toy.model(PARAMS), task := MostlyBad(""), tmp_path, settings())
    assert len(task.refused) == tried
