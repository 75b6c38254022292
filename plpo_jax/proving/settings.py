"""Settings of the Lean task."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from plpo_jax import flags
from plpo_jax.errors import require
from plpo_jax.settings import (
    Attempts,
    Devices,
    Limits,
    Numbers,
    Objective,
    Optimiser,
    Schedule,
    TrainSettings,
    placement,
)

Style = Literal["whole-proof", "reasoning", "completion"]
Lesson = Literal["proofs", "traces", "refinements"]
Form = Literal["linear", "network", "set"]
RepairRule = Literal["off", "conditioned", "always"]

_IN_A_FILE = {"template": "prompt_template", "system": "system_prompt", "style": "prompt_style"}


@dataclass(frozen=True, kw_only=True)
class Prompting:
    """Which problems are used, and how they are put to the model."""

    split: str | None = None
    """Use only the problems of this split."""
    prompt_style: Literal["auto", "whole-proof", "reasoning", "completion"] = "auto"
    """auto: whole-proof if the model has a chat template, else completion."""
    prompt_template: str | None = None
    """Your own wording for that style, with $header, $informal, $problem and $statement where they go."""
    system_prompt: str | None = None
    """A system message, for the styles that send a user's message."""
    prompt_file: Path | None = placement(None)
    """A TOML, JSON or YAML file with a template, and optionally a system and a style. Any other file is a template."""

    def __post_init__(self) -> None:
        template = self.prompt_template
        require(
            template is None or "$statement" in template or "${statement}" in template,
            f"{self.prompt_file or '--prompt-template'} must hold $statement",
        )

    def from_file(self) -> dict[str, Any]:
        """The settings that `prompt_file` gives. They are stored with a run, so the file may then go."""
        path = self.prompt_file
        if path is None:
            return {}
        if path.suffix.lower() not in (".toml", ".json", ".yaml", ".yml"):
            return {
                "prompt_template": re.sub(
                    r"(?<=statement)\n\Z|(?<=statement\})\n\Z", "", flags.read_text(path)
                )
            }
        given = flags.read_table(path)
        for name, value in given.items():
            require(name in _IN_A_FILE, f"{path}: {name} is not one of {', '.join(_IN_A_FILE)}")
            require(isinstance(value, str), f"{path}: {name} must be text")
        return flags.checked(Prompting, {_IN_A_FILE[name]: value for name, value in given.items()})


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


@dataclass(frozen=True, kw_only=True)
class Extracting(Numbers):
    """Which theorems of a development become problems, and which are held out."""

    modules: tuple[str, ...] = ()
    """Take only these modules and those under them, as in Init.Data.List. By default, all that are built."""
    heldout_share: float = 0.1
    """About this share of the theorems is held out, in whole files. Their twins are then dropped from it."""
    seed: int = 0
    """Decides which files those are."""
    prompt_tokens: int = 1024
    """Roughly what a row's statement and background may take. Later commands cut that to their own limit."""
    steps: bool = placement(False)
    """Also write each goal of the authors' proofs with its tactic, under steps/. A folder that has them keeps them."""

    _positive = "prompt_tokens"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.heldout_share < 1, "--heldout-share must be below 1")


@dataclass(frozen=True, kw_only=True)
class Studying(Numbers):
    """Fitting the search's policy to the authors' steps."""

    modules: tuple[str, ...] = ()
    """Extract only these modules and those under them, as in Init.Data.List. By default, any that are built."""
    theorems: int = 2000
    """The most to learn from. They are drawn evenly from files that have 2.5 times as many."""
    form: Form = "network"
    """linear weighs the features, network has two hidden layers, and in set each choice also sees its rivals."""
    epochs: int = 6
    """Passes over the steps. The best on the validation files is kept."""
    seed: int = 0
    """Decides the first weights, the order of the steps and of the theorems, and the episodes."""

    _positive = "theorems epochs"


@dataclass(frozen=True, kw_only=True)
class Practising(Numbers):
    """Training that policy with PLPO and pass@k weights, on Lean's verdicts."""

    iterations: int = placement(15)
    """Train until this many are done, those before a resume included. 0 stops after the fit."""
    prompts: int = 12
    """Theorems in an iteration. Each four of them give an update."""
    group_size: int = 12
    """Episodes for each theorem."""
    turns: int = 4
    """Tactics that an episode may try, failures included."""
    k: int = 4
    """What is maximised is the chance that one of k episodes finds a proof."""
    learning_rate: float = 1e-3
    """Adam's."""

    _positive = "prompts turns learning_rate"

    def for_loop(self, seed: int) -> TrainSettings:
        """The same as the loop's settings."""
        require(2 <= self.k <= self.group_size, "--k must be at least 2, and at most --group-size")
        sizes: dict[str, Any] = {
            "iterations": self.iterations,
            "prompts": self.prompts,
            "group_size": self.group_size,
        }
        return TrainSettings(
            schedule=Schedule(
                **sizes, seed=seed, minibatch=4, temperature=1, entropy_share=1, checkpoint_every=5
            ),
            objective=Objective(advantage="pass-at-k-loo-minus-one", k=self.k),
            optimiser=Optimiser(learning_rate=self.learning_rate),
        )


@dataclass(frozen=True, kw_only=True)
class Sampling(Numbers):
    """A model's attempts at a hole."""

    samples: int = 8
    """For each goal that the search has not proved in a quarter of its time."""
    temperature: float = 0.6
    """Of the sampling."""
    top_p: float = 1.0
    """Sample from the likeliest tokens that together have this probability."""
    top_k: int = 0
    """Sample from this many of the likeliest tokens. 0: from all of them."""
    seed: int = 0
    """Decides the samples."""
    limits: Limits = Limits(max_response_tokens=512)
    devices: Devices = Devices()

    _positive = "samples temperature"

    @property
    def attempts(self) -> Attempts:
        """The same as the settings of an evaluation."""
        return Attempts(
            samples=self.samples, temperature=self.temperature, top_p=self.top_p, top_k=self.top_k
        )
