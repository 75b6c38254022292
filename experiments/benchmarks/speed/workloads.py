"""The language work that every contender is given."""

import math
import random
from pathlib import Path
from statistics import NormalDist

from experiments.benchmarks.speed import theorems
from experiments.benchmarks.speed.jobs import Language
from experiments.benchmarks.speed.theorems import MODEL
from plpo_jax import Schedule
from plpo_jax.models import hugging_face

GROUP = 8
WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "plus", "times", "minus", "equals")


def on_cpu(
    repeats: int, model: str = MODEL, *, groups: int = 8, prompt: int = 75, response: int = 48
) -> Language:
    """Each prompt is random words of one token each, and starts unlike the others."""
    folder, rng = hugging_face.locate(model).absolute(), random.Random(0)
    tokenizer = hugging_face.read_tokenizer(folder)
    texts = [" ".join([first, *rng.choices(WORDS, k=prompt - 1)]) for first in WORDS[:groups]]
    prompts = [tokenizer.encode_prompt(text, chat=False) for text in texts]
    assert {len(ids) for ids in prompts} == {prompt}
    lengths = {
        "equal": [[response] * GROUP] * groups,
        "uneven": uneven(groups, response // 2, 0.9, 5 * response),
    }
    return Language(model=folder, prompts=prompts, texts=texts, lengths=lengths, repeats=repeats, gpu=False)


def real(folder: Path, repeats: int, group: int, groups: int = 8) -> Language:
    """Held-out theorems, for the model that `theorems.prover` keeps in the folder, at the default temperature."""
    model = theorems.prover(folder)
    form, problems = theorems.held_out(folder, groups, 470)
    tokenizer, texts = hugging_face.read_tokenizer(model), [form.prompt(problem).text for problem in problems]
    return Language(
        model=model,
        prompts=[tokenizer.encode_prompt(text, chat=False) for text in texts],
        texts=texts,
        lengths={"real": [[theorems.LIMITS.max_response_tokens] * group] * groups},
        repeats=repeats,
        gpu=False,
        natural=True,
        temperature=Schedule.temperature,
    )


def on_gpu(
    shape: Path, repeats: int, *, groups: int = 64, prompt: int = 256, longest: int = 3072
) -> Language:
    """The paper's sizes, with random token ids as prompts."""
    rng, vocabulary = random.Random(0), hugging_face.read_config(shape).vocab
    prompts = [tuple(rng.choices(range(vocabulary), k=prompt)) for _ in range(groups)]
    lengths = {"uneven": uneven(groups, longest // 3, 0.7, longest)}
    return Language(model=shape, prompts=prompts, texts=[], lengths=lengths, repeats=repeats, gpu=True)


def uneven(groups: int, median: int, sigma: float, longest: int) -> list[list[int]]:
    """The quantiles of a log-normal distribution, dealt out at random."""
    count, spread = groups * GROUP, NormalDist(math.log(median), sigma)
    lengths = [min(math.ceil(math.exp(spread.inv_cdf((i + 0.5) / count))), longest) for i in range(count)]
    random.Random(0).shuffle(lengths)
    return [lengths[start : start + GROUP] for start in range(0, count, GROUP)]
