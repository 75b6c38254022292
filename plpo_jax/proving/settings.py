"""Settings of the Lean task."""

from dataclasses import dataclass
from typing import Literal

from plpo_jax.errors import require
from plpo_jax.settings import Numbers, placement

Style = Literal["whole-proof", "reasoning", "completion"]
Lesson = Literal["proofs", "traces", "refinements"]
RepairRule = Literal["off", "conditioned", "always"]


@dataclass(frozen=True, kw_only=True)
class Prompting:
    """Which problems are used, and how they are put to the model."""

    split: str | None = None
    """Use only the problems of this split."""
    prompt_style: Literal["auto", "whole-proof", "reasoning", "completion"] = "auto"
    """auto: whole-proof if the model has a chat template, else completion."""
    prompt_template: str | None = None
    """Your own wording for that style, with $header, $informal and $statement where they go."""

    def __post_init__(self) -> None:
        template = self.prompt_template
        require(
            template is None or "$statement" in template or "${statement}" in template,
            "--prompt-template must hold $statement",
        )


@dataclass(frozen=True, kw_only=True)
class Repairing:
    """Proof repair in training."""

    repair: RepairRule = "off"
    """Which repaired proofs replace their originals. conditioned is Eq. 8 of ProofAug+."""


@dataclass(frozen=True, kw_only=True)
class Rewards(Numbers):
    """What a response earns."""

    accuracy_reward: float = 1.0
    """For a proof that Lean accepts."""
    template_reward: float = 0.0
    """For reasoning followed by a final Lean block, right or wrong."""


@dataclass(frozen=True, kw_only=True)
class Refining(Numbers):
    """T-RL's second task: correcting a flawed proof, given Lean's errors."""

    refinement_share: float = 0.0
    """Refinement prompts added to an iteration, for each of its --prompts."""
    refinement_weight: float = 1.0
    """T-RL's lambda_r, which multiplies their loss."""
    flawed_proofs: str | None = placement(None)
    """Problems with a flawed_proof column. None: the run's own recent failures."""
