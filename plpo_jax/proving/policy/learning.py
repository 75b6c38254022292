"""Training a policy on its own episodes, in the loop that trains language models."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from plpo_jax import losses
from plpo_jax.errors import RunStopped
from plpo_jax.learner.learner import Measured, Seen
from plpo_jax.learner.packing import Sample
from plpo_jax.learner.steps import State, Statistics
from plpo_jax.proving.policy import features, network
from plpo_jax.proving.policy.episodes import Episode, Player, ProofTask
from plpo_jax.proving.policy.features import Rows
from plpo_jax.proving.policy.guiding import TacticPolicy
from plpo_jax.proving.policy.menus import MOST_MOVES
from plpo_jax.proving.policy.network import Weights
from plpo_jax.runs import folder
from plpo_jax.runs.checkpoints import Checkpoints
from plpo_jax.runs.records import Row
from plpo_jax.settings import TrainSettings
from plpo_jax.termination import Termination
from plpo_jax.training import objective
from plpo_jax.training.journal import Journal
from plpo_jax.training.loop import Loop
from plpo_jax.training.prompts import PromptStream

FILES_AT_ONCE = 8
"""Theorems are drawn from so many files at a time, since each takes seconds to open and memory to keep open."""


def train(policy: TacticPolicy, task: ProofTask, out: Path, settings: TrainSettings, turns: int) -> list[Row]:
    """Starts or resumes a run in a folder that the caller has claimed, and gives every iteration's metrics."""
    schedule, learner = settings.schedule, ChoiceLearner(policy, settings, turns)
    player = Player(task, policy.form, schedule.group_size, turns)
    stream = _ByFiles(task.prompts(), player, holdout=0, seed=schedule.seed)
    with ExitStack() as stack:
        checkpoints = Checkpoints(folder.checkpoints_of(out), keep=schedule.keep_checkpoints)
        state, progress, _ = checkpoints.resume_as(learner.state)
        if state:
            learner.state, stream.position = state, progress["position"]
        termination = Termination()
        stack.enter_context(termination.listening())
        advantage = objective.make_advantage(settings.objective, schedule.group_size)
        loop = stack.enter_context(
            closing(Loop(settings, stream, player, advantage, learner, termination.allowed))
        )
        return stack.enter_context(closing(Journal(out, loop, checkpoints))).run()


class _ByFiles(PromptStream):
    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        order = super()._shuffled(rng)
        _, files = np.unique(
            [self._prompts[index].data.home for index in order.tolist()], return_inverse=True
        )
        return order[np.argsort(rng.permutation(files.max() + 1)[files] // FILES_AT_ONCE, kind="stable")]


class _Padded(NamedTuple):
    """One episode, as a batch of one sequence."""

    rows: Rows
    left: np.ndarray
    chosen: np.ndarray
    old_logp: np.ndarray
    mask: np.ndarray
    advantage: np.ndarray


class ChoiceLearner:
    """The loop's learner. It trains the scorer of moves; that of facts stays as it was fitted, and so do the menus."""

    def __init__(self, policy: TacticPolicy, settings: TrainSettings, turns: int) -> None:
        self._form, self._turns, self._loss = (
            policy.form,
            turns,
            objective.make_loss(settings.objective).function,
        )
        rate, bound = settings.optimiser.learning_rate, settings.optimiser.clip_norm
        self._optimiser = optax.chain(optax.clip_by_global_norm(bound), optax.adam(rate))
        self.state = State(
            policy.weights, self._optimiser.init(policy.weights["moves"]), jnp.zeros((), jnp.int32)
        )
        self.previous: Weights | None = None
        self._add, self._apply = jax.jit(self._add_gradient), jax.jit(self._step)

    def remember(self) -> None:
        """Makes the current policy the old one."""
        self.previous = self.state.trained

    def weights(self, *, old: bool = False) -> Weights:
        """The current or the old policy's."""
        return self.previous if old and self.previous else self.state.trained

    def freeze(
        self, samples: Sequence[Sample], *, also: Sequence[Sample] = (), first: int = 0
    ) -> tuple[list[Sample], Seen]:
        """An episode was drawn by this same arithmetic, so it brings its old log-probs with it."""
        seen = {sample.text: _measured(sample) for sample in also}
        return [replace(sample, old_logp=_measured(sample).logp) for sample in samples], seen

    def gradient(self, minibatch: Sequence[Sample]) -> tuple[Any, Statistics]:
        """For the scorer of moves, an episode at a time. One of zero advantage adds nothing."""
        weights, sums = self.state.trained["moves"], Counter({"loss": 0})
        count = losses.denominator(self._loss, np.array([len(sample.response) for sample in minibatch]))
        total = optax.tree.zeros_like(weights)
        for sample in minibatch:
            if sample.advantage:
                total, statistics = self._add(total, weights, self._padded(sample), count)
                sums.update({name: value.item() for name, value in statistics.items()})
        return total, dict(sums)

    def update(self, minibatch: Sequence[Sample], seen: Seen | None = None) -> Statistics:
        """One Adam step."""
        gradient, statistics = self.gradient(minibatch)
        state, norm = self._apply(self.state, gradient)
        if not np.isfinite(norm):
            raise RunStopped("a gradient is not finite; lower --learning-rate")
        self.state = state
        return statistics | {"updates": 1, "gradient_norm": float(norm)}

    def _padded(self, sample: Sample) -> _Padded:
        assert isinstance(sample, Episode) and sample.old_logp is not None
        room = self._turns - len(sample.choices)
        menus = [choice.rows for choice in sample.choices] + [features.nothing("moves")] * room
        rows = jax.tree.map(lambda *parts: np.stack(parts), *(menu.padded(MOST_MOVES) for menu in menus))
        left = np.zeros((self._turns, MOST_MOVES), bool)
        for turn, choice in enumerate(sample.choices):
            left[turn, : len(choice.left)] = choice.left
        per_turn = np.array(sample.response), sample.old_logp, np.ones(len(sample.choices), bool)
        chosen, old_logp, mask = (np.pad(values, (0, room))[None] for values in per_turn)
        return _Padded(rows, left, chosen, old_logp, mask, np.array([sample.advantage], np.float32))

    def _add_gradient(
        self, total: Any, weights: Any, episode: _Padded, count: float
    ) -> tuple[Any, Statistics]:
        def loss(weights: Any) -> tuple[Array, Statistics]:
            logits = jnp.where(episode.left, network.scores(self._form, weights, episode.rows), -1e4)
            logp = jax.nn.log_softmax(logits)[jnp.arange(self._turns), episode.chosen]
            value, statistics = self._loss(
                logp, episode.old_logp, episode.advantage, episode.mask, denominator=count
            )
            return value, statistics | {"loss": value}

        gradient, statistics = jax.grad(loss, has_aux=True)(weights)
        return optax.tree.add(total, gradient), statistics

    def _step(self, state: State, gradient: Any) -> tuple[State, Array]:
        change, moments = self._optimiser.update(gradient, state.optimiser)
        weights = state.trained | {"moves": optax.apply_updates(state.trained["moves"], change)}
        return State(weights, moments, state.nonfinite), optax.tree.norm(gradient)


def _measured(sample: Sample) -> Measured:
    assert isinstance(sample, Episode)
    return Measured(*np.array([(choice.logp, choice.entropy) for choice in sample.choices], np.float32).T)
