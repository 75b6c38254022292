"""An engine such as vLLM rounds differently, so it samples from a slightly different policy than the trainer's."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from plpo_jax.learner.learner import Measured
from plpo_jax.learner.packing import Sample
from plpo_jax.runs.records import Row


def correct(
    samples: list[Sample], watched: Sequence[tuple[Sample, Measured]], cap: float | None
) -> tuple[list[Sample], Row]:
    """Truncated importance sampling: each weight is multiplied by min(cap, p_trainer(y) / p_engine(y)).

    Also gives the mismatch on the `watched` samples. A repair was not sampled, and keeps its weight.
    """
    gaps = [measured.logp - s.engine_logp for s, measured in watched if s.engine_logp is not None]
    if not gaps:
        return samples, {}
    row = {
        "mismatch/token": float(np.abs(np.concatenate(gaps)).mean()),
        "mismatch/sequence": fmean(abs(gap.sum()) for gap in gaps),
    }
    if cap is None:
        return samples, row
    bound = math.log(cap)
    log_ratios = {
        s: float((s.old_logp - s.engine_logp).sum())
        for s in samples
        if s.old_logp is not None and s.engine_logp is not None
    }
    corrected = [
        replace(s, weight=s.weight * math.exp(min(log_ratios[s], bound))) if s in log_ratios else s
        for s in samples
    ]
    return corrected, row | {"mismatch/capped": sum(value > bound for value in log_ratios.values())}
