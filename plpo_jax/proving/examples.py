"""What to fine-tune on: proofs, reasoning traces and refinement pairs."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.response import fenced
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Verdict
from plpo_jax import progress
from plpo_jax.errors import require
from plpo_jax.proving import feedback
from plpo_jax.proving.prompts import Format
from plpo_jax.proving.refining import with_errors
from plpo_jax.proving.settings import Lesson
from plpo_jax.task import Prompt

log = logging.getLogger(__name__)


def verified(problems: Sequence[Problem], lean: LeanSettings, *, places_only: bool = False) -> list[Problem]:
    """The problems, less those whose reference proof Lean refuses. Those are counted, and the first is named."""
    doubtful = [problem for problem in problems if problem.place or not places_only]
    if not doubtful:
        return list(problems)
    refused: dict[Problem, Verdict] = {}
    with LeanPool(lean) as pool, progress.bar("Verifying the proofs", len(doubtful), keep=False) as advance:
        verdicts = pool.map(lambda one: pool.verify(one, fenced(one.proof)), doubtful, lambda one: one.home)
        for problem, verdict in zip(doubtful, verdicts, strict=True):
            refused |= {} if verdict.proved else {problem: verdict}
            advance()
    if refused:
        reasons = Counter(verdict.reason for verdict in refused.values()).most_common()
        first, verdict = next(iter(refused.items()))
        cause = f"{first.id}: {' '.join(error.text for error in verdict.errors[:1])[:300]}"
        require(len(refused) < len(problems), f"Lean refuses every proof. The first is that of {cause}")
        counts = ", ".join(f"{count} {reason}" for reason, count in reasons)
        log.warning(
            "Skipped %d proofs that Lean refuses (%s). The first is that of %s", len(refused), counts, cause
        )
    return [problem for problem in problems if problem not in refused]


def examples(
    problems: Sequence[Problem],
    kinds: Sequence[Lesson],
    form: Format,
    lean: LeanSettings,
    fits: Callable[[Prompt], bool],
) -> list[tuple[Prompt, str]]:
    """A problem gives its trace, or failing that its proof, and also its refinement pair. Only pairs need Lean."""
    usable = [problem for problem in problems if form.reference(problem)]
    unfit = (
        "have helpers or restate their theorem, which the completion style cannot write; see --prompt-style"
    )
    require(usable, f"the proofs {unfit}")
    if len(usable) < len(problems):
        log.warning("Skipped %d proofs that %s", len(problems) - len(usable), unfit)
    if "traces" not in kinds:
        usable = [replace(problem, reasoning="") for problem in usable]

    prompts = [form.prompt(problem) for problem in usable if problem.reasoning or "proofs" in kinds]
    if "refinements" in kinds and (flawed := [problem for problem in usable if problem.flawed_proof]):
        with LeanPool(lean) as pool:
            cases = with_errors(flawed, pool)
        if len(cases) < len(flawed):
            log.warning(
                "Skipped %d flawed proofs that pass, or whose problem is bad", len(flawed) - len(cases)
            )
        prompts += [feedback.revision(form, p, p.flawed_proof, errors, fits) for p, errors in cases]
    require(prompts, f"no row has what --examples {' '.join(kinds)} needs")
    return [(prompt, form.reference(prompt.data) or "") for prompt in prompts]
