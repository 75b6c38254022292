"""Settings of the Lean task."""

from dataclasses import dataclass
from typing import Literal

from plpo_jax.errors import require

Style = Literal["whole-proof", "reasoning", "completion"]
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
