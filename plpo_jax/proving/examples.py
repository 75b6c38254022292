"""What to fine-tune on: proofs, reasoning traces and refinement pairs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.settings import LeanSettings
from plpo_jax.errors import require
from plpo_jax.proving import feedback
from plpo_jax.proving.prompts import Format
from plpo_jax.proving.refining import with_errors
from plpo_jax.proving.settings import Lesson
from plpo_jax.task import Prompt

log = logging.getLogger(__name__)


def examples(
    problems: Sequence[Problem],
    kinds: Sequence[Lesson],
    form: Format,
    lean: LeanSettings,
    fits: Callable[[Prompt], bool],
) -> list[tuple[Prompt, str]]:
    """A problem gives its trace, or failing that its proof, and also its refinement pair. Only pairs need Lean."""
    usable = [problem for problem in problems if form.reference(problem)]
    unfit = "do not begin with their statement, as the completion style needs; see --prompt-style"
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
        prompts += [feedback.refinement(form.prompt(p), p.flawed_proof, errors, fits) for p, errors in cases]
    require(prompts, f"no row has what --examples {' '.join(kinds)} needs")
    return [(prompt, form.reference(prompt.data) or "") for prompt in prompts]
