"""Evaluating and proving, each put together from its settings as those of `runs` are."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lean_bridge.lexing import mask
from lean_bridge.reading import read_generations
from lean_bridge.reading.theorems import has_theorem
from lean_bridge.response import fenced
from lean_bridge.settings import LeanSettings
from plpo_base import require
from plpo_jax import presets
from plpo_jax.proving.inputs import TaskInputs, from_run, with_task
from plpo_jax.proving.policy.stages import is_policy
from plpo_jax.proving.settings import Prompting, Sampling
from plpo_jax.rollout.generators import Generations, Generator
from plpo_jax.runs import identity
from plpo_jax.settings import EndpointSettings, EvalSettings
from plpo_jax.task import Prompt, Task

if TYPE_CHECKING:
    from plpo_jax.proving.prover.files import Result
    from plpo_jax.proving.prover.moves import Guide

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvalRun(TaskInputs):
    """An evaluation of a model, an endpoint or a file of generations."""

    model: str | None = None  # type: ignore[assignment]
    """A Hugging Face name or folder, the endpoint's name for it, or a run, which brings its style and limits."""
    out: Path | None = None
    """A folder for the summary, every attempt and the proved theorems. The same command again resumes."""
    generations: Path | None = None
    """Score the {id, response} rows of this file, and sample nothing."""
    seconds: float | None = None
    """Search as `plpo prove` does, for this long on each problem. With a run of `plpo train-prover` it is 10."""
    steps: int | None = None
    """Search for this many tactics, in place of --seconds."""
    evaluation: EvalSettings = EvalSettings()
    remote: EndpointSettings = EndpointSettings()

    def presets(self) -> dict[str, Any]:
        """The values that rank below those given. An evaluation that has begun keeps the style and limits it had."""
        begun = from_run(self.model) and from_run(self.out, ["eval"])
        trained = begun or _brought_by(self.model, self.prompting)
        return trained | presets.values("eval", self.scale) | self.prompting.from_file()

    def execute(self, task: Task | None = None, generator: Generator | None = None) -> dict[str, Any]:
        """Gives the summary. A `task` or a `generator` takes the place of the one that the settings name."""
        if generator is None and (is_policy(self.model) or (self.seconds, self.steps) != (None, None)):
            return self._search(task)
        settings, generator = self.evaluation, generator or self._generator()
        require(
            not (generator and (self.serving.in_use or settings.devices.distributed)),
            "--distributed and the --vllm flags are for a model's weights, not for --endpoint or --generations",
        )
        repair = "always" if settings.repair else "off"
        inputs = self.open(settings.devices, settings.limits, task=task, generator=generator, repair=repair)
        with inputs as (model, task, vllm):
            from plpo_jax.evaluation.evaluate import evaluate

            description = with_task(self._describe(generator), task) if self.out else None
            if len(task.prompts()) and not (self.out and (self.out / "summary.json").exists()):
                _try_out(model, task)  # before the folder is claimed with a setting that may be wrong
            stored = from_run(self.model).get("max_response_tokens") == settings.limits.max_response_tokens
            summary = evaluate(model, task, settings, self.out, description, vllm, stored_limits=stored)
        if summary.get("unanswered"):
            log.warning(
                "%(unanswered)d problems have no generation, and are in no figure",
                summary,
            )
        return summary

    def _search(self, task: Task | None) -> dict[str, Any]:
        from plpo_jax.evaluation.evaluate import evaluate
        from plpo_jax.proving.prover.problems import Searches
        from plpo_jax.proving.prover.stepping import Budget

        require(
            self.model is None or is_policy(self.model),
            "--seconds and --steps are for the search, with no model or with a run of `plpo train-prover`",
        )
        attempts = self.evaluation.attempts
        others = (
            task,
            self.task,
            self.generations,
            self.remote.endpoint,
            self.serving.in_use,
            self.evaluation.repair,
        )
        require(
            not any(others) and attempts.rounds == attempts.seeds == self.turns == 1,
            "a search makes one attempt at each Lean problem, so it takes no --task, --generations, --endpoint, "
            "--vllm flags, --repair, --rounds, --seeds or --turns",
        )
        budget = Budget(Budget.seconds if self.seconds is None else self.seconds, self.steps)
        settings = replace(self.evaluation, attempts=replace(attempts, samples=1))
        prompting = replace(self.prompting, prompt_style="whole-proof")
        searches = Searches(budget, _guide(self.model))
        inputs = replace(self, prompting=prompting).open(
            settings.devices, settings.limits, generator=searches
        )
        with inputs as (_, opened, _):
            described = self.describe(settings, budget).including("generator", "Searches", older=None)
            return evaluate(searches.of(opened), opened, settings, self.out, with_task(described, opened))

    def _generator(self) -> Generator | None:
        attempts = self.evaluation.attempts
        if self.generations:
            require(not self.remote.endpoint, "give either --generations or --endpoint")
            require(
                attempts.rounds == attempts.seeds == self.turns == 1,
                "--generations can have no more --rounds, --seeds or --turns",
            )
            whole = not self.task and self.prompting.prompt_style != "completion"
            texts = read_generations(self.generations)
            return Generations(
                {id: list(map(_as_response, own)) if whole else own for id, own in texts.items()}
            )
        require(self.model, "name a model or a run, with --model, or give --generations")
        if not self.remote.endpoint:
            return None
        from plpo_jax.rollout.endpoint import Endpoint

        return Endpoint(self.remote, str(self.model), attempts, self.evaluation.limits.max_response_tokens)

    def _describe(self, generator: Generator | None) -> identity.Description:
        if generator is None:
            return self.describe(self.evaluation)
        # Here the model is only a name, even where a folder has it too.
        file = str(self.generations) if self.generations else None
        description = self.describe(self.evaluation, self.remote, model=None, generations=file)
        description.placement["model"] = self.model
        description = description.including("model", self.model, older=None)
        return description.including("generator", type(generator).__name__, older=None)


def _guide(model: str | None) -> "Guide":
    """A run of `plpo train-prover` orders the search. With any other model, or none, the guesses do."""
    if not is_policy(model):
        from plpo_jax.proving.prover.moves import Moves

        return Moves
    from plpo_jax.proving.policy.guiding import TacticPolicy

    return TacticPolicy.open(str(model))


def _try_out(model: Any, task: Task) -> None:
    from plpo_jax.rollout.endpoint import Endpoint

    if isinstance(model, Endpoint):
        model.check(task.prompts()[0])
    if isinstance(model, Generations) and (strays := model.unknown(task.prompts())):
        log.warning(
            "%d ids of the generations are no problem's, such as %s", len(strays), ", ".join(strays[:3])
        )


def _brought_by(run: str | None, prompting: Prompting) -> dict[str, Any]:
    """A run's wording belongs to its style, so another style or a prompt file leaves only its limits."""
    brought = from_run(run)
    is_other = prompting.prompt_file or prompting.prompt_style not in ("auto", brought.get("prompt_style"))
    return {name: value for name, value in brought.items() if name.startswith("max_") or not is_other}


def _as_response(text: str) -> str:
    """Published proofs are often bare Lean, with no fence around it."""
    return fenced(text) if "```" not in mask(text) and has_theorem(text) else text


@dataclass(frozen=True, kw_only=True)
class ProveRun:
    """Filling in each `sorry` of a file."""

    file: Path
    """It must compile, apart from its holes. The Lake project around it is found, and must be built."""
    out: Path | None = None
    """The patched copy. It is saved after each proof, so Ctrl-C loses nothing."""
    in_place: bool = False
    """Patch the file itself."""
    seconds: float = 10.0
    """Of search for each sorry. Opening the file, and sampling from a language model, are extra."""
    steps: int | None = None
    """Tactics to try for each sorry, in place of --seconds. The result then does not depend on the machine's speed."""
    model: str | None = None
    """A run of `plpo train-prover`, to guide the search. Or a language model, whose proofs are tried too."""
    prompting: Prompting = Prompting()
    sampling: Sampling = Sampling()
    remote: EndpointSettings = EndpointSettings()
    lean_project: Path | None = None
    """The Lake project to use for a file that lies outside it."""
    lean_memory_gb: float = LeanSettings.lean_memory_gb
    """The memory that Lean may use."""
    import_seconds: float = LeanSettings.import_seconds
    """The time allowed for the file's imports, and again for each 50 KB of it."""

    def presets(self) -> dict[str, Any]:
        """The values that rank below those given."""
        return _brought_by(self.model, self.prompting) | self.prompting.from_file()

    def execute(self, generator: Generator | None = None) -> Iterator["Result"]:
        """Gives each hole's result as it comes. A `generator` takes the place of the model."""
        from plpo_jax.proving.prover.files import prove
        from plpo_jax.proving.prover.samples import Samples

        require(bool(self.out) != self.in_place, "give either --out for a patched copy, or --in-place")
        require(self.prompting.split is None, "--split chooses among problems, and a file has none")
        out = self.out or self.file
        require(
            self.in_place or not (out.exists() and out.samefile(self.file)),
            "--out is the file itself; give --in-place to patch it",
        )
        lean = LeanSettings(
            lean_project=self.lean_project,
            lean_memory_gb=self.lean_memory_gb,
            import_seconds=self.import_seconds,
        )
        guide = _guide(None if self.remote.endpoint else self.model)
        generator = generator or self._generator()
        sample = Samples(generator, self.sampling, self.prompting) if generator else None
        return prove(
            self.file, out, seconds=self.seconds, steps=self.steps, lean=lean, sample=sample, guide=guide
        )

    def _generator(self) -> Generator | None:
        attempts, limits = self.sampling.attempts, self.sampling.limits
        require(self.model or not self.remote.endpoint, "--endpoint needs --model, the server's name for it")
        if self.remote.endpoint:
            from plpo_jax.rollout.endpoint import Endpoint

            endpoint = Endpoint(self.remote, str(self.model), attempts, limits.max_response_tokens)
            endpoint.check(Prompt("", "", chat=self.prompting.prompt_style != "completion"))
            return endpoint
        if self.model and not is_policy(self.model):
            from plpo_jax.rollout.models import ModelGenerator
            from plpo_jax.runs import tuning
            from plpo_jax.runs.trained import open_model

            stored = from_run(self.model).get("max_response_tokens") == limits.max_response_tokens
            model = open_model(self.model)
            work = tuning.Work(model.config, limits, group_size=attempts.samples)
            sizes = attempts, limits, tuning.choose(work, self.sampling.devices).devices
            return ModelGenerator.of(model, *sizes, problems=1, stored_limits=stored)
        return None
