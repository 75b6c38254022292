"""Judging the rankers on problems that they were not trained on: their recall, and the slices that serve them best."""

import logging
import math
from collections.abc import Iterator, Sequence
from operator import itemgetter
from statistics import fmean

import numpy as np

from gnn.selection import plans
from gnn.selection.features import key_of
from gnn.selection.neighbours import Known
from gnn.selection.ranking import PORTFOLIO, Rankers
from plpo_jax.runs import jobs
from plpo_jax.runs.records import Row
from vampire_bridge.errors import ProverFailure, working_on
from vampire_bridge.pool import ProverPool
from vampire_bridge.problems import Theory
from vampire_bridge.slices import Slice, Slicer

log = logging.getLogger(__name__)

TOPS = (16, 32, 64, 128)


def recall(rankers: Rankers, proved: Sequence[tuple[Theory, Known]]) -> Row:
    """For each ranker and each of `TOPS`: the mean `share` of a proof's premises that rank within it, and the share
    of the proofs that lie `whole` within it."""
    ranks: dict[str, list[np.ndarray]] = {name: [] for name in rankers.names if proved}
    for theory, proof in proved:
        ranking, keys = rankers.rank(theory), np.array([key_of(axiom.text) for axiom in theory.axioms])
        for name, own in ranks.items():
            ordered = keys[ranking.order(name)]
            own.append(np.array([np.argmax(ordered == key) for key in proof.premises]))
    return {
        name: {
            "share": {str(top): fmean(float(np.mean(one < top)) for one in own) for top in TOPS},
            "whole": {str(top): fmean(bool(np.all(one < top)) for one in own) for top in TOPS},
        }
        for name, own in ranks.items()
    }


def best_plans(
    rankers: Rankers, slices: Sequence[Slice], problems: Sequence[Theory], slicer: Slicer, pool: ProverPool
) -> dict[str, list[Slice]]:
    """Times each of the `slices` on each problem, and orders them for each ranker and for the portfolio."""

    def work(numbers: list[int]) -> Iterator[Row]:
        return pool.each(lambda n: {"number": n, **_timed(problems[n], slices, rankers, slicer)}, numbers)

    rows = list(
        jobs.complete(None, range(len(problems)), work, key_of=itemgetter("number"), title="Timing slices")
    )
    if rows and all(len(row["faults"]) == len(slices) for row in rows):
        raise ProverFailure(rows[0]["faults"][0])
    times = np.array([row["times"] for row in rows]).reshape(-1, len(slices)).T
    own = {
        name: [n for n, one in enumerate(slices) if name in (one.ranker, PORTFOLIO)]
        for name in (PORTFOLIO, *rankers.names)
    }
    return {name: plans.choose([slices[n] for n in numbers], times[numbers]) for name, numbers in own.items()}


def _timed(theory: Theory, slices: Sequence[Slice], rankers: Rankers, slicer: Slicer) -> Row:
    """Each slice's time to a solution, or infinity, and the crashes."""
    ranking, times, faults = rankers.rank(theory), [math.inf] * len(slices), []
    for number, one in enumerate(slices):
        try:
            with working_on(theory.path):
                answer = slicer.run(theory, one, ranking)
            times[number] = answer.seconds if answer.found_by else math.inf
        except ProverFailure as failure:
            faults.append(str(failure))
    if faults:
        log.warning("%d slices crashed the prover, and count as unsolved: %s", len(faults), faults[0])
    return {"times": times, "faults": faults}
