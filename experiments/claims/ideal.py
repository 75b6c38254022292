"""What the advantages do with no network and no sampling noise, so that neither can be the cause of a difference.

Each statement has a logit of its own for being proved. A step follows the advantage's exact expected gradient, over
every number of passes that a group can have, and all steps are equally long.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from plpo_jax.evaluation.summary import RELIABLE

STEP = 0.01
"""The root mean square of a step, in logits."""


def expected_gradient(
    advantage: Callable[[np.ndarray], Any], group: int
) -> Callable[[np.ndarray], np.ndarray]:
    """From pass rates p to E[Σ_i A_i ∇log π(y_i)] in their logits. A pass has the score 1 − p, and a failure −p."""
    passes = np.arange(group + 1)
    rewards = (np.arange(group) < passes[:, None]).astype(np.float32)
    weights = np.asarray(advantage(rewards), float)
    of_passes, of_all = (weights * rewards).sum(-1), weights.sum(-1)

    def gradient(rates: np.ndarray) -> np.ndarray:
        chances = stats.binom.pmf(passes, group, rates[:, None])
        return chances @ of_passes - rates * (chances @ of_all)

    return gradient


def trained(
    gradient: Callable[[np.ndarray], np.ndarray], rates: np.ndarray, distances: Sequence[float]
) -> list[np.ndarray]:
    """The pass rates after each of these distances, in ascending order."""
    logits, steps, found = special.logit(rates), 0, []
    for distance in distances:
        while steps < round(distance / STEP):
            direction = gradient(special.expit(logits))
            logits, steps = logits + STEP * direction / np.sqrt(np.mean(direction**2)), steps + 1
        found.append(special.expit(logits))
    return found


def figures(rates: np.ndarray) -> dict[str, float]:
    """As an evaluation with endless samples would give them."""
    return {
        "ara": float(rates.mean()),
        "rra": float((rates > RELIABLE).mean()),
        "pass_at_4": float(1 - ((1 - rates) ** 4).mean()),
    }
