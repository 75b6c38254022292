"""A policy's weights, and how its choices order the search."""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit, softmax

from lean_bridge.goals import Goal, Goals, Step
from plpo_base import local, require
from plpo_jax.proving.policy import features, network, stages
from plpo_jax.proving.policy.features import Rows
from plpo_jax.proving.policy.history import History, Parts
from plpo_jax.proving.policy.menus import MOST_MOVES, menu
from plpo_jax.proving.policy.network import Judgement, Weights
from plpo_jax.proving.policy.situations import MOST_FACTS, Observer, Situation
from plpo_jax.proving.prover.moves import Agenda, Move, Moves
from plpo_jax.proving.prover.precedents import Context
from plpo_jax.proving.settings import Form
from plpo_jax.runs import folder
from plpo_jax.runs.store import Store

_judge = jax.jit(network.judge, static_argnums=0)


class Menu(NamedTuple):
    """The tactics to choose among at a goal."""

    moves: list[Move]
    rows: Rows
    """One for each."""
    parts: Parts


class Blend(NamedTuple):
    """How a move's probability p becomes its place in the search."""

    kept: float = 0.35
    """The share of its worth that a move keeps if the search with no model has it too."""
    scale: float = 3.0
    """Several moves may be right at one goal, so the chance that one is right is this times p."""
    flatness: float = 0.6
    """The power of that chance which orders the moves."""
    patience: float = 0.6
    """The power of it which is the promise of the goals that the move leaves."""
    doubt: float = 0.4
    """The power of the factor by which the earlier tries have lowered p."""


class TacticPolicy:
    """A trained policy. It is a `guide` for `prove` and `Searches`, and any thread may use it.

    Args:
        form: That of its scorers.
        weights: Theirs.
        blend: How its choices are combined with the search's own guesses.
    """

    def __init__(self, form: Form, weights: Weights, blend: Blend = Blend()) -> None:  # noqa: B008 (it is frozen)
        self.form, self.weights, self.blend = form, weights, blend

    @classmethod
    def open(cls, run: str | Path) -> "TacticPolicy":
        """Reads the policy that `plpo train-prover` left.

        Args:
            run: Its folder, which stands for its last stage, or the `fitted` or `trained` folder in it.

        Returns:
            The policy, compiled and ready.

        Raises:
            BadInput: If the folder holds no such policy, or one of another format.
        """
        stage = stages.latest(local(run))
        experiment = folder.read_manifest(stage)["experiment"]
        require(
            experiment.get("policy_format") == stages.FORMAT,
            f"{stage} has a policy of format {experiment.get('policy_format')}, and this release reads {stages.FORMAT}",
        )
        form, store = experiment["form"], Store(folder.checkpoints_of(stage))
        weights = store.newest(lambda number: store.read(number, "weights", network.initialise(form, 0)))
        require(weights, f"{stage} has no checkpoint yet. Let `plpo train-prover` go on")
        policy = cls(form, weights or {})
        for kind in features.WIDTHS:
            policy.scores(kind, features.nothing(kind))
        return policy

    def __call__(self, goals: Goals, root: Goal, context: Context) -> Moves:
        """The moves for one proof's goals."""
        return _Guided(self, goals, root, context)

    def judge(self, kind: str, rows: Rows) -> Judgement:
        """Rows of `facts` or of `moves`, in NumPy's arrays."""
        padded = rows.padded(MOST_FACTS if kind == "facts" else MOST_MOVES)
        found = _judge(self.form, self.weights[kind], padded)
        return Judgement._make(np.asarray(part)[: len(rows.guess)] for part in found)

    def scores(self, kind: str, rows: Rows) -> np.ndarray:
        """Their logits."""
        return np.asarray(self.judge(kind, rows).after(rows.tried))

    def chances(self, situation: Situation) -> list[float]:
        """For each candidate, the chance that a proof cites it."""
        return list(expit(self.scores("facts", features.of_facts(situation))).tolist())

    def menu(self, situation: Situation) -> Menu:
        """It depends on the scorer of facts alone."""
        chances = self.chances(situation)
        moves = menu(situation, chances)
        return Menu(moves, features.of_moves(situation, chances, moves), Parts.of(situation, chances, moves))


class _Guided(Observer):
    def __init__(self, policy: TacticPolicy, goals: Goals, root: Goal, context: Context) -> None:
        super().__init__(goals, root, context)
        self._policy = policy

    def agendas(self, goal: Goal, depth: int) -> list[Agenda]:
        view = self._goals.view(goal)
        if view.introductions:
            return [Agenda(self._guessed(goal, view, depth))]
        situation, others = self.observe(goal, view, depth)
        return [Agenda(others), _Rethinking(self._policy, situation)]


class _Rethinking(Agenda):
    """A menu, in an order that changes with each try."""

    def __init__(self, policy: TacticPolicy, situation: Situation) -> None:
        moves, rows, parts = policy.menu(situation)
        first, self._slopes = map(np.asarray, policy.judge("moves", rows))
        guessed, self._blend = {move.tactics for move in situation.moves}, policy.blend
        self._moves = [
            _blended(policy.blend, move, move.tactics in guessed, probability)
            for move, probability in zip(moves, softmax(first).tolist(), strict=True)
        ]
        self._rates, self._history = np.array([move.rate for move in self._moves]), History(parts)
        self._shares = np.ones(len(moves))

    def best(self) -> Move | None:
        if not self._history.left.any():
            return None
        move, share = self._moves[self._number], float(self._shares[self._number])
        return move._replace(chance=move.chance * share, onward=move.onward * share**self._blend.patience)

    def tried(self, step: Step | None) -> None:
        assert step
        self._history.note(self._number, step)
        change = np.minimum(0, (self._slopes * self._history.tried).sum(1))
        self._shares = np.exp(self._blend.doubt * change)

    @property
    def _number(self) -> int:
        return int(np.argmax(np.where(self._history.left, self._rates * self._shares, -1)))


def _blended(blend: Blend, move: Move, is_guessed: bool, probability: float) -> Move:
    kept, chance = blend.kept * is_guessed, min(1, blend.scale * probability)
    onward = kept * move.onward + (1 - blend.kept) * chance**blend.patience
    return move._replace(
        chance=kept * move.chance + (1 - blend.kept) * chance**blend.flatness,
        onward=min(0.9, onward) if move.onward else 0,
    )
