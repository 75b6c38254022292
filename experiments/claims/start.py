"""The one fine-tuned model that every method starts from, and the statements to train, validate and test on."""

import random
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import plpo_jax
from lean_bridge import LeanSettings, Problem, read_problems, write_problems
from lean_bridge.development import split
from plpo_base import require
from plpo_jax import Prompting
from plpo_jax.cli import demo_core
from plpo_jax.proving import miniature
from plpo_jax.proving.inputs import from_run
from plpo_jax.proving.prompts import choose_format
from vampire_bridge.settings import require_positive

VOCABULARY = 576
SAMPLING: dict[str, Any] = {"scale": "tiny", "max_response_tokens": 80}
LEAN: dict[str, Any] = {"heartbeats": 2000, "lean_cache": 1_000_000}
"""A proof that loops fails soon and repeatably, and runs that follow one another share their verdicts."""


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The starting model's data, and the statements."""

    proofs: int = 156
    """Problems to fine-tune on, each as a reasoning trace and as a refinement. A third as many more validate."""
    epochs: int = 60
    statements: int = 2000
    validation: int = 100
    test: int = 200
    width: int = miniature.SHAPE["embed"]
    """Of the model for generated statements. Like `proofs`, `epochs` and `layers`, it has no effect on real ones."""
    layers: int = miniature.SHAPE["layers"]

    def __post_init__(self) -> None:
        require_positive(self, "proofs epochs statements validation test width layers")

    def shape(self) -> dict[str, int]:
        """The demo's model at this width and depth."""
        mlp = miniature.SHAPE["mlp"] * self.width // miniature.SHAPE["embed"] // 16 * 16
        return {"embed": self.width, "mlp": mlp, "layers": self.layers}


class Start(NamedTuple):
    """What every run of a comparison shares."""

    model: str | Path
    folder: Path
    """Holds `train.jsonl`, `validation.jsonl` and `test.jsonl`."""
    settings: dict[str, Any]
    """Of training and of evaluation."""


def generated(out: Path, sizes: Sizes) -> Start:
    """Generated statements, and a small model that is fine-tuned on others."""
    start = fine_tuned(out, sizes)
    return Start(start / "model", start, SAMPLING | LEAN | {"proof_seconds": 5, "tactics": ("grind",)})


def library(out: Path, sizes: Sizes) -> Start:
    """The theorems of `plpo demo-core`, and its small model, which is fine-tuned without the validation files."""
    from filelock import FileLock

    core, start = demo_core.Options(out=out / "library", heldout=sys.maxsize), out / "start"
    core.out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".library.lock"):
        blank = demo_core.prepare(core)
        settings = extracted(out, sizes, core.out, str(blank)).settings | core.sampling() | LEAN
        unseen = {_file(problem) for problem in read_problems(start / "validation.jsonl")}
        proofs = [one for one in read_problems(core.out / "proofs.jsonl") if _file(one) not in unseen]
        write_problems(start / "proofs.jsonl", proofs)
        plpo_jax.fine_tune(
            model=blank,
            problems=start / "proofs.jsonl",
            out=start / "model",
            scale="tiny",
            verify="none",
            **core.tuning(),
        )
    return Start(start / "model", start, settings | {"lean_memory_gb": 12})  # so that every file stays open


def extracted(out: Path, sizes: Sizes, theorems: Path, model: str) -> Start:
    """A folder of `plpo extract`. Like the test, validation takes whole files, which RL then leaves out."""
    from filelock import FileLock

    from plpo_jax.runs import folder, identity

    start = out / "start"
    training, held_out = (read_problems(theorems / f"{side}.jsonl") for side in ("train", "heldout"))
    keys = defaultdict(list)
    for problem in training:
        keys[_file(problem)].append(split.twin_key(problem.place.name if problem.place else problem.id))
    aside = split.held_out(keys, sizes.validation / len(training), seed=0)
    require(0 < len(aside) < len(keys), "--validation must leave files both to validate and to train on")
    parts = {
        "validation": ([one for one in training if _file(one) in aside], sizes.validation),
        "train": ([one for one in training if _file(one) not in aside], sizes.statements),
        "test": (held_out, sizes.test),
    }
    description = identity.describe(
        sizes, theorems=theorems / "train.jsonl", heldout=theorems / "heldout.jsonl"
    )
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".start.lock"), folder.claim(start, "start", description):
        for name, (problems, most) in parts.items():
            write_problems(start / f"{name}.jsonl", (problems[i] for i in sorted(_some(len(problems), most))))
    return Start(model, start, {"scale": "tiny", "proof_seconds": demo_core.PROOF_SECONDS} | from_run(model))


def _file(problem: Problem) -> str:
    return problem.place.file if problem.place else problem.id


def _some(count: int, most: int) -> list[int]:
    return random.Random(0).sample(range(count), min(count, most))


def fine_tuned(out: Path, sizes: Sizes) -> Path:
    """Makes `train.jsonl`, `validation.jsonl`, `test.jsonl` and the model in `out/start`, unless they are there."""
    from filelock import FileLock

    from plpo_jax.runs import folder, identity

    start, held = out / "start", max(sizes.proofs // 3, 1)
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".start.lock"), folder.claim(start, "start", identity.describe(sizes)):
        if not (start / "blank-model").exists():
            _prepare(start, sizes, sizes.proofs + held)
        plpo_jax.fine_tune(
            model=start / "blank-model",
            problems=start / "proofs.jsonl",
            holdout=held,
            out=start / "model",
            scale="tiny",
            epochs=sizes.epochs,
            max_prompt_tokens=320,
        )
    return start


def _prepare(start: Path, sizes: Sizes, known: int) -> None:
    from plpo_jax.proving.examples import examples

    problems = miniature.up_to(2, known + sizes.test + sizes.validation + sizes.statements, 0)
    proofs = miniature.with_lessons(miniature.checked(problems[:known]))
    miniature.write_sets(start, proofs, problems[known:], test=sizes.test, validation=sizes.validation)
    form = choose_format(Prompting(), has_chat_template=False)
    pairs = examples(proofs, ("traces", "refinements"), form, LeanSettings(), lambda _: True)
    texts = [prompt.text + text for prompt, text in pairs]
    miniature.write_blank_model(start, texts, VOCABULARY, 0, **sizes.shape())
