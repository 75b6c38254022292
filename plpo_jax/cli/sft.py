import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from plpo_jax import presets
from plpo_jax.cli.inputs import Inputs
from plpo_jax.errors import require
from plpo_jax.proving.prompts import choose_format, fitting
from plpo_jax.proving.settings import Lesson
from plpo_jax.settings import SftSettings


@dataclass(frozen=True, kw_only=True)
class Options(Inputs):
    """Fine-tune on the problems' proofs, and print the kept epoch's metrics. The same command again resumes."""

    out: Path
    """The run's folder, which other commands take as a --model."""
    examples: tuple[Lesson, ...] = ("proofs", "traces", "refinements")
    """What to learn, from the rows that have it. A trace takes the place of its row's bare proof."""
    verify: Literal["places", "all", "none"] = "places"
    """Which proofs Lean must accept first. places: those of `plpo extract`, so that other rows need no Lean."""
    tuning: SftSettings = SftSettings()

    def presets(self) -> dict[str, Any]:
        return presets.values("sft", self.scale)


def run(options: Options) -> None:
    print(json.dumps(execute(options)))


def execute(options: Options) -> dict[str, Any]:
    problems = [problem for problem in options.read_problems() if problem.proof]
    require(problems, f"no row of {options.problems} has a proof")
    model = options.open_model(options.tuning.devices)

    from plpo_jax.proving.examples import examples, verified
    from plpo_jax.runs import folder, identity
    from plpo_jax.training.sft import fine_tune

    fits = fitting(model, options.tuning.limits)
    form = choose_format(options.prompting, has_chat_template=model.tokenizer.has_chat_template, fits=fits)
    description = identity.describe(
        options.tuning, options.prompting, model=options.model, problems=options.problems
    )
    description = description.including(
        "examples", sorted(options.examples), older=["proofs", "refinements", "traces"]
    )
    description = description.including("verify", options.verify, older="places")
    folder.check(options.out, "sft", description)  # now, and not after Lean's work
    if options.verify != "none":
        problems = verified(problems, options.lean, places_only=options.verify == "places")
    pairs = examples(problems, options.examples, form, options.lean, fits)
    rows = fine_tune(model, pairs, options.out, options.tuning, description)
    return min(rows, key=lambda row: row["validation_loss"]) if options.tuning.schedule.holdout else rows[-1]
