"""What the moves that were tried at a goal say of the others.

A menu has many near twins, such as `grind` with three hints and with six. They rank together and they fail together, so
each try makes those that are like it less probable.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from lean_bridge.goals import Step
from lean_bridge.verdict import Reason
from plpo_jax.proving.policy.situations import EXPOSE, Situation, family_of
from plpo_jax.proving.prover.moves import Move
from plpo_jax.proving.prover.precedents import words

PENALTIES = (-1.0, -1.0, -0.5, -1.0)
"""What each measure of `History.tried` adds to a move's logit, until reinforcement learning corrects it."""

_AUTOMATION = ("simp", "grind")
"""These do much the same whatever they are given. Two of `rw` with other lemmas have nothing in common."""
_FAMILY, _KEYWORD, _VARIABLE = 0.3, 0.25, 0.7
"""The weights of a move's parts. A fact weighs the root of its chance."""


class Parts(NamedTuple):
    """What each move of a menu is made of."""

    weights: Float[np.ndarray, "moves parts"]
    families: Int[np.ndarray, " moves"]

    @classmethod
    def of(cls, situation: Situation, chances: Sequence[float], moves: Sequence[Move]) -> "Parts":
        """`chances` are those of the situation's candidates."""
        worth = {one.name: _VARIABLE for one in situation.view.variables}
        worth |= {one.word: chance**0.5 for chance, one in zip(chances, situation.candidates, strict=True)}
        columns, kinds, families, cells = {"": 0}, dict[tuple[str, str, bool], int](), [], {}
        for number, move in enumerate(moves):
            text, family = move.tactics.removeprefix(EXPOSE), family_of(move.tactics)
            family = (
                "cases" if family == "induction" else family
            )  # It gives the same goals, with more to use.
            families.append(kinds.setdefault((family, text.partition(" at ")[2], "←" in text), len(kinds)))
            cells[number, 0] = _FAMILY if family in _AUTOMATION else 0.01
            for word in words(text)[family not in _AUTOMATION :]:
                cells[number, columns.setdefault(word, len(columns))] = worth.get(word, _KEYWORD)
        weights = np.zeros((len(moves), len(columns)), np.float32)
        weights[tuple(np.array(list(cells)).T)] = list(cells.values())
        return cls(weights, np.array(families))


class History:
    """Of one goal.

    Attributes:
        left: Which moves have not been tried.
        tried: For each move: how many like it were tried, how like it the nearest was, how much of it one of them
            held, and how like it the nearest was that reached its limit.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts, self._sizes = parts, parts.weights.sum(1)
        self.left = np.ones(len(self._sizes), bool)
        self.tried = np.zeros((len(self._sizes), len(PENALTIES)), np.float32)

    def note(self, number: int, step: Step) -> None:
        """That move gave this step."""
        weights, families = self._parts
        shared = weights[:, weights[number] > 0].sum(1) * (families == families[number])
        alike = shared / (self._sizes + self._sizes[number] - shared)
        stopped = step.failure in (Reason.TIMEOUT, Reason.HEARTBEATS)
        nearest = np.stack([alike**2, (shared / self._sizes) ** 4 * (not stopped), alike * stopped], 1)
        many = np.log(np.exp(self.tried[:, 0]) + alike**2)
        self.left[number], self.tried = False, np.column_stack([many, np.maximum(self.tried[:, 1:], nearest)])
