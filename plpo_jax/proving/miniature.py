"""What the demo and the laptop's experiments start from: generated problems, and a blank model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lean_bridge.errors import LeanFailure
from lean_bridge.generator import explain, generate, level_of, mistakes
from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.reading import write_problems
from lean_bridge.response import fenced

SHAPE = {"embed": 192, "mlp": 544, "layers": 5, "heads": 4, "kv_heads": 2, "head_dim": 32}


def write_sets(out: Path, proofs: Sequence[Problem], others: Sequence[Problem], **held: int) -> None:
    """Each name in `held` gets a file with that many of the other statements, and `train` gets the rest."""
    unproved = [replace(problem, proof="") for problem in others]
    write_problems(out / "proofs.jsonl", proofs)
    for name, count in (held | {"train": len(unproved)}).items():
        write_problems(out / f"{name}.jsonl", unproved[:count])
        del unproved[:count]


def write_blank_model(out: Path, texts: Sequence[str], vocabulary: int, seed: int, **shape: int) -> None:
    """Random weights, and a tokenizer trained on the texts. `shape` overrides parts of `SHAPE`."""
    from plpo_jax.models import hugging_face, weights
    from plpo_jax.models.config import ModelConfig
    from plpo_jax.models.tokenizer import train_tokenizer

    tokenizer = train_tokenizer(texts, vocabulary)
    config = ModelConfig(vocab=tokenizer.size, max_positions=16384, **SHAPE | shape)  # type: ignore[arg-type]
    hugging_face.export(out / "blank-model", config, tokenizer, weights.initialise(config, seed))


def up_to(level: int, count: int, seed: int) -> list[Problem]:
    """The first `count` of the seed's problems at this level or below. A round of 39 has 13 of each level."""
    enough = count if level == 3 else 3 * count // level + 39
    return [problem for problem in generate(enough, seed) if level_of(problem) <= level][:count]


def with_lessons(problems: Sequence[Problem]) -> list[Problem]:
    """Each problem with its reasoning in words, and a flawed proof that Lean does refuse."""
    with LeanPool() as pool:

        def add(problem: Problem) -> Problem:
            wrong = (code for code in mistakes(problem) if not pool.verify(problem, fenced(code)).proved)
            return replace(problem, reasoning=explain(problem), flawed_proof=next(wrong))

        return list(pool.map(add, problems))


def checked(problems: Sequence[Problem]) -> Sequence[Problem]:
    """The problems, once Lean has accepted every reference proof."""
    with LeanPool() as pool:
        verdicts = pool.verify_all((problem, fenced(problem.proof)) for problem in problems)
    for problem, verdict in zip(problems, verdicts, strict=True):
        if not verdict.proved:
            raise LeanFailure(
                f"it rejects the reference proof of {problem.id} ({verdict.reason}):\n{problem.proof}"
            )
    return problems
