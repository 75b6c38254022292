import hashlib
import heapq
import logging
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lean_bridge.problem import CORE, Problem
from lean_bridge.reading import read_problems, write_problems
from plpo_jax.cli import demo
from plpo_jax.errors import require
from plpo_jax.proving.miniature import write_blank_model
from plpo_jax.proving.prompts import choose_format, fitting
from plpo_jax.proving.settings import Extracting, Prompting
from plpo_jax.settings import Limits, Numbers, placement

log = logging.getLogger(__name__)

VOCABULARY = 2048
RESPONSE_TOKENS = 40
PROOF_SECONDS = 2
STYLE = Prompting(prompt_style="completion")


@dataclass(frozen=True, kw_only=True)
class Options(Numbers):
    """Extract part of Lean's own library, fine-tune on it, train with PLPO on verdicts in place, and compare."""

    out: Path = placement(Path("runs/demo-core"))
    """The same command again resumes."""
    seed: int = 0
    """Decides the first weights and all sampling. The held-out theorems are the same for every seed."""
    modules: tuple[str, ...] = ("Init.Data.Bool", "Init.Data.List", "Init.Data.Nat", "Init.Data.Option")
    """The part of the library."""
    model: str | None = None
    """Start from this model, and not from a small one with random weights. Lower the rates and sizes for it."""
    proofs: int = 3000
    """The most proofs to fine-tune on. Only short ones are taken."""
    heldout: int = 300
    """The most theorems to evaluate on, from files that neither stage sees."""
    prompt_tokens: int = 128
    """A prompt's limit, which its background is cut to. Longer statements are left out."""
    epochs: int = 3
    """Of fine-tuning."""
    tuning_rate: float = 2e-3
    """The learning rate of fine-tuning."""
    iterations: int = 40
    """Of RL."""
    prompts: int = 32
    """For each iteration."""
    learning_rate: float = 1e-4
    """Of RL."""

    _positive = "proofs heldout prompt_tokens epochs iterations prompts"

    def tuning(self) -> dict[str, Any]:
        """The keywords of fine-tuning."""
        rates = {"learning_rate": self.tuning_rate, "warmup_steps": min(40, self.proofs // 100)}
        return self._shape() | rates | {"epochs": self.epochs}

    def sampling(self) -> dict[str, Any]:
        """The keywords that training and evaluation share."""
        return self._shape() | {"proof_seconds": PROOF_SECONDS}

    def _shape(self) -> dict[str, Any]:
        return {
            "prompt_style": STYLE.prompt_style,
            "max_prompt_tokens": self.prompt_tokens,
            "max_response_tokens": RESPONSE_TOKENS,
        }


def run(options: Options) -> None:
    from plpo_jax.runs import folder, identity

    out, started = options.out, time.monotonic()
    with folder.claim(out, "demo-core", identity.describe(options)):
        log.info("1/4 Extracting the theorems of %s", ", ".join(options.modules))
        model = prepare(options)
        training = {name: getattr(options, name) for name in ("iterations", "prompts", "learning_rate")}
        tuning, sampling = options.tuning() | {"model": model}, options.sampling()
        before, after = demo.train_and_evaluate(out, options.seed, tuning, training, sampling)
    demo.print_rates(before, after, time.monotonic() - started)
    plpo, where = demo.own_command(), shlex.quote(str(out))
    print(
        f"{demo.new_proof(out)}\nWhat to try next:\n\n"
        "  # Fill in the holes of a file, with this model's samples beside the search\n"
        f"  {plpo} prove MyFile.lean --out Patched.lean --model {where}/plpo\n\n"
        "  # Curves, figures and sample proofs on one page\n"
        f"  {plpo} report {where} --out {where}/report\n\n"
        "  # Your own Lake project: docs/developments.md"
    )


def prepare(options: Options) -> str | Path:
    """Writes the three sets of problems, and gives the model to start from."""
    from plpo_jax.proving.extraction import extract
    from plpo_jax.runs.trained import open_model

    out = options.out
    name = options.model or out / "blank-model"
    if (out / "heldout.jsonl").exists():
        return name
    counts = extract(CORE, out / "theorems", Extracting(modules=options.modules, heldout_share=0.15))
    require(counts["heldout"], "--modules gives nothing to hold out; name more")
    training: Sequence[Problem]
    held_out: Sequence[Problem]
    training, held_out = (read_problems(out / "theorems" / f"{side}.jsonl") for side in ("train", "heldout"))
    if not options.model and not Path(name).exists():
        write_blank_model(
            out,
            [text for one in training for text in (one.proof, *one.background[:1])],
            VOCABULARY,
            options.seed,
        )

    model, form = open_model(name), choose_format(STYLE, has_chat_template=False)
    fits = fitting(model, Limits(max_prompt_tokens=options.prompt_tokens))

    def fitting_ones(problems: Sequence[Problem]) -> list[Problem]:
        return [one for one in problems if fits(form.prompt(replace(one, background=())))]

    def is_short(problem: Problem) -> bool:
        return len(model.tokenizer.encode_response(form.reference(problem) or "")) <= RESPONSE_TOKENS

    training, held_out = fitting_ones(training), fitting_ones(held_out)
    log.info(
        "%d training and %d held-out statements fit in %d tokens",
        len(training),
        len(held_out),
        options.prompt_tokens,
    )
    write_problems(out / "proofs.jsonl", _some([one for one in training if is_short(one)], options.proofs))
    write_problems(out / "train.jsonl", training)
    write_problems(out / "heldout.jsonl", _some(held_out, options.heldout))
    return name


def _some(problems: Sequence[Problem], count: int) -> list[Problem]:
    """In their order. The choice goes by each id alone, so that models which fit different ones still share most."""
    chosen = set(heapq.nsmallest(count, problems, key=lambda one: hashlib.sha256(one.id.encode()).digest()))
    return [problem for problem in problems if problem in chosen]
