"""Why the search would not have found the author's own proof. It may miss other proofs for other reasons."""

import numpy as np

from lean_bridge import LeanPool, Problem
from lean_bridge.development.sources import Development
from lean_bridge.goals.authors import steps_of
from plpo_jax.proving.policy import TacticPolicy, lessons

TOP = 20
LOGIC = {"Iff.mp", "Iff.mpr", "Iff.intro", "Iff.symm", "Eq.symm", "Eq.trans", "rfl"}
LOGIC |= {"And.left", "And.right", "And.intro", "Or.inl", "Or.inr", "Or.elim", "Exists.intro"}
"""What `h.1` or `.inl h` cites. Automation needs no such premise."""
CAUSES = {
    "No steps": "The proof cannot be taken as steps, as when it is by recursion",
    "Premises": "A step cites a lemma or a definition that is not retrieved",
    "Candidates": "All are retrieved, but at some step no tactic on the menu agrees with the author's",
    "Ranking": f"Each step has one, but at some step none is among the best {TOP}",
    "Time": "Each step has one among those",
}


def cause_of_loss(problem: Problem, pool: LeanPool, policy: TacticPolicy) -> str:
    """The first of `CAUSES` that holds of the proof's first steps, those that would be lessons."""
    with pool.goals(problem) as goals:
        if not any(step.complete for step in steps_of(goals, problem, lessons.SECONDS)):
            return "No steps"
    found = {
        _cause(lesson, policy) for lesson in lessons.of_problem(pool, Development(pool.settings), problem)
    }
    return next((cause for cause in CAUSES if cause in found), "No steps")


def _cause(lesson: lessons.Lesson, policy: TacticPolicy) -> str:
    if lesson.tactic.startswith("rename_i"):  # The search has `expose_names` for that.
        return "Time"
    offered = {one.fact.theorem.name for one in lesson.situation.candidates if one.fact.theorem}
    if not (offered | LOGIC).issuperset(lesson.cites):
        return "Premises"
    moves, rows, _ = policy.menu(lesson.situation)
    agrees = np.array(lesson.move_targets(moves))[np.argsort(-policy.scores("moves", rows))] >= 0.25
    return "Time" if agrees[:TOP].any() else "Ranking" if agrees.any() else "Candidates"
