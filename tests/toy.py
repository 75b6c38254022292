"""A tiny model and a task that is not Lean, shared by the tests."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, processors
from transformers import PreTrainedTokenizerFast

from plpo_jax.models import hugging_face, weights
from plpo_jax.models.config import ModelConfig
from plpo_jax.models.policy import make_policy
from plpo_jax.models.tokenizer import Tokenizer
from plpo_jax.settings import Devices, Limits
from plpo_jax.task import Prompt, Score, Task

ROOT = Path(__file__).parent.parent
END, OTHER_END, BOS = 0, 1, 2
LETTERS = "abcdefg"
VOCABULARY = 3 + len(LETTERS)
# More embedding rows than the tokenizer has ids, as Qwen2.5 has.
CONFIG = ModelConfig(family="qwen2", vocab=16, embed=32, mlp=48, layers=2, heads=4, kv_heads=2, head_dim=8)
LIMITS = Limits(max_prompt_tokens=12, max_response_tokens=8)


def tokenizer(chat_template=None):
    """One token a letter. It adds a BOS token, pads with its end token, and has a second end token."""
    vocab = {token: i for i, token in enumerate(["<end>", "<eot>", "<bos>", *LETTERS])}
    backend = Backend(models.BPE(vocab, []))
    backend.decoder = decoders.Fuse()
    backend.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", BOS)])
    special = {"eos_token": "<end>", "pad_token": "<end>", "bos_token": "<bos>", "unk_token": "<eot>"}
    fast = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=chat_template, **special)
    return Tokenizer(fast, [OTHER_END])


def random_params(config=CONFIG, seed=0, scale=0.15):
    """Far enough from the initial values that every weight, norms and biases too, bears on the logits."""
    rng = np.random.default_rng(seed)

    def draw(weight):
        return np.float32(("norm" in weight.name) + scale * rng.normal(size=weight.shape))

    return jax.tree.map(draw, weights.describe(config))


def model(params=None, config=CONFIG):
    params = random_params(config) if params is None else params

    def read(shardings, dtype):
        return jax.device_put(optax.tree.cast(jax.tree.map(np.array, params), dtype), shardings)

    return hugging_face.Model(config, tokenizer(), read)


def write_model(folder):
    hugging_face.export(folder, CONFIG, tokenizer(), random_params(scale=0.05))
    return folder


def policy(temperature=0.7, limits=LIMITS, config=CONFIG, mesh=None, **devices):
    return make_policy(
        config, limits, Devices(**devices), temperature=temperature, vocabulary=VOCABULARY, mesh=mesh
    )


def assert_close(actual, expected, tolerance=1e-5):
    """Each array of a tree agrees to `tolerance` of the tree's largest value, which must not be 0."""
    scale = max(float(np.abs(leaf).max()) for leaf in jax.tree.leaves(expected))
    assert scale > 0
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale), actual, expected
    )


class Letters(Task):
    """The reward is the share of a response's letters that are `a`."""

    concurrency = 2

    def prompts(self):
        return [Prompt(x + y, x + y * (1 + i % 3)) for i, x in enumerate(LETTERS) for y in "bcd"]

    def score(self, prompt, responses):
        return [Score(response.text.count("a") / max(1, len(response.text))) for response in responses]


def start(*arguments, prefix=(), **environment):
    """`plpo ARGUMENTS` in a process of its own."""
    command = [*prefix, sys.executable, "-m", "plpo_jax", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, text=True, **pipes)


def finish(process):
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def without_times(rows):
    return [
        {name: value for name, value in row.items() if not name.startswith(("seconds", "idle/"))}
        for row in rows
    ]


def value_and_gradients(function, inputs, cotangent):
    def both(*inputs):
        value, backward = jax.vjp(function, *inputs)
        return value, backward(cotangent)

    return jax.jit(both)(*inputs)
