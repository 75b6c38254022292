"""The real text: theorems of Lean's own library, and SmolLM2 fine-tuned on some of them."""

import json
import logging
import random
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import plpo_jax
from lean_bridge import Problem
from lean_bridge.reading import read_problems, write_problems
from plpo_jax import Attempts, Devices, Limits
from plpo_jax.models import hugging_face
from plpo_jax.proving.extraction import extract
from plpo_jax.proving.prompts import Format, format_for
from plpo_jax.proving.settings import Extracting, Prompting
from plpo_jax.rollout.models import ModelGenerator
from plpo_jax.runs import trained, tuning

log = logging.getLogger(__name__)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODULES = ("Init.Data.List", "Init.Data.Nat")
LIMITS = Limits(max_prompt_tokens=512, max_response_tokens=128)
PROOFS, BATCH = 350, 7
LESSON = Limits(max_prompt_tokens=224, max_response_tokens=96)
"""Fine-tuning shows less of each file than sampling does, so that it takes minutes."""


def prover(folder: Path) -> Path:
    """The fine-tuned model's Hugging Face folder. It is made on first use, in about 12 minutes of CPU time."""
    if not (folder / "model").exists():
        log.info("Fine-tuning %s on %s", MODEL, " and ".join(MODULES))
        extract("core", folder / "theorems", Extracting(modules=MODULES, heldout_share=0.15))
        write_problems(folder / "proofs.jsonl", _lessons(folder))
        plpo_jax.fine_tune(
            model=MODEL,
            problems=folder / "proofs.jsonl",
            out=folder / "sft",
            prompt_style="completion",
            epochs=1,
            batch_size=BATCH,
            learning_rate=3e-4,
            warmup_steps=5,
            decay_steps=PROOFS // BATCH - 5,
            **vars(LESSON),
        )
        trained.export(folder / "sft", folder / "model")
    return (folder / "model").absolute()


def held_out(folder: Path, count: int, fewest: int = 0) -> tuple[Format, list[Problem]]:
    """How they are put to the model, and theorems from files that it has not seen, with prompts of `fewest` tokens."""
    form, shorter = _format(LIMITS), _format(replace(LIMITS, max_prompt_tokens=max(fewest - 1, 1)))
    problems = [
        problem
        for problem in read_problems(folder / "theorems" / "heldout.jsonl")
        if form.fits(form.prompt(replace(problem, background=())))
    ]
    random.Random(0).shuffle(problems)
    return form, list(islice((one for one in problems if not shorter.fits(form.prompt(one))), count))


def answers(folder: Path, count: int, group: int = 32) -> list[tuple[Problem, list[str]]]:
    """The model's responses to that many held-out theorems, as Lean is given them. They are sampled once."""
    model, path = prover(folder), folder / f"answers-{count}-{group}.json"
    form, problems = held_out(folder, count)
    if not path.exists():
        opened, attempts = hugging_face.open_model(model), Attempts(samples=group)
        devices = tuning.choose(tuning.Work(opened.config, LIMITS, group_size=group), Devices()).devices
        generator = ModelGenerator.of(opened, attempts, LIMITS, devices, problems=count)
        groups = sorted(generator.generate(list(map(form.prompt, problems)), range(count), group))
        judged = [[form.judged(problems[one.prompt], r) for r in one.responses] for one in groups]
        path.write_text(json.dumps([list(filter(None, texts)) for texts in judged]))
    return list(zip(problems, json.loads(path.read_text()), strict=True))


def _lessons(folder: Path) -> list[Problem]:
    form, tokenizer = _format(LESSON), hugging_face.read_tokenizer(hugging_face.locate(MODEL))
    problems = [
        problem
        for problem in read_problems(folder / "theorems" / "train.jsonl")
        if (proof := form.reference(problem))
        and len(tokenizer.encode_response(proof)) <= LESSON.max_response_tokens
        and form.fits(form.prompt(replace(problem, background=())))
    ]
    return random.Random(0).sample(problems, PROOFS)


@cache
def _format(limits: Limits) -> Format:
    return format_for(hugging_face.open_model(MODEL), Prompting(prompt_style="completion"), limits)
