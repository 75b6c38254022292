"""The accelerators' paths, on a CPU: their values by interpreting them, and their programs by lowering them."""

import json
import math
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plpo_jax import losses
from plpo_jax.learner import packing
from plpo_jax.learner.learner import Learner
from plpo_jax.learner.steps import Loss, Steps
from plpo_jax.models import fused, sharding
from plpo_jax.settings import Limits, Optimiser
from tests import toy
from tests.plpo_jax.learner import plain

CONFIG = replace(toy.CONFIG, head_dim=128)
H100 = SimpleNamespace(platform="gpu", device_kind="NVIDIA H100 80GB HBM3", compute_capability="9.0")
TPU = SimpleNamespace(platform="tpu", device_kind="TPU v5p")


def steps(kernel, tokens, **options):
    """Laid out as on an accelerator."""
    policy = toy.policy(plain.TEMPERATURE, **{"config": CONFIG} | options)
    decoder = policy.decoder.clone(kernel=kernel, block=fused.TILE)
    policy = replace(policy, decoder=decoder, chunk=1024, vocabulary_block=decoder.config.vocab)
    return Steps(policy, Loss(losses.plpo), Optimiser(), tokens=tokens, samples=48)


def test_the_platform_chooses_the_kernel():
    v100 = SimpleNamespace(platform="gpu", device_kind="NVIDIA V100", compute_capability="7.0")
    amd = SimpleNamespace(platform="gpu", device_kind="AMD Instinct MI300X", compute_capability="gfx942")
    chosen = [fused.choose(device, jnp.bfloat16, 128) for device in (H100, TPU, v100, amd, jax.devices()[0])]
    assert chosen == [fused.cudnn, fused.splash, None, None, None]
    assert fused.choose(H100, jnp.float32, 128) is fused.choose(TPU, jnp.bfloat16, 32) is None


@pytest.mark.parametrize(
    "kernel", [partial(fused.splash, interpret=True), partial(fused.cudnn, implementation="xla")]
)
def test_a_kernel_gives_the_blockwise_gradient_on_packed_rows(kernel):
    samples = [
        replace(sample, old_logp=None, advantage=i - 9.5) for i, sample in enumerate(plain.samples(groups=12))
    ]
    model = toy.model(config=CONFIG)
    fast, blockwise = (Learner(steps(choice, 384), model).gradient(samples)[0] for choice in (kernel, None))
    toy.assert_close(fast, blockwise, 1e-4)


def test_rows_of_any_length_give_the_plain_values_and_gradients_on_four_devices():
    done = subprocess.run(
        [sys.executable, "-m", "tests.plpo_jax.models.fused_rows"],
        cwd=toy.ROOT,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    errors = json.loads(done.stdout)
    assert len(errors) == 3 and all(error < 1e-5 for one in errors.values() for error in one), errors


def test_the_pieces_gradients_add_up_in_float32(monkeypatch):
    """In bfloat16, 256 + 1 is 256."""
    monkeypatch.setattr(fused, "MAX_LENGTH", fused.TILE)
    monkeypatch.setattr(fused, "PIECE", 1)
    x, mesh = jnp.ones((1, 300, 1, 1), jnp.bfloat16), sharding.make_mesh(devices=jax.devices()[:1])

    def total(v):
        until = jnp.full((1, 300), 300)
        return fused.attend(lambda q, k, v, mask: q * v[0, 0], mesh, x[..., None], x, v, until).sum()

    assert jax.jit(jax.grad(total))(x)[0, 0].item() == 300


def lowered(platform, response, monkeypatch):
    """The update's program for rows of 1,024 + `response` tokens: its kernels' calls, and its arrays' types."""
    from jax._src.cudnn import fused_attention_stablehlo as cudnn

    # JAX asks the card and the library for their versions while it traces.
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91_000)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)
    monkeypatch.setattr(cudnn, "is_cuda_compute_capability_equal", lambda wanted: wanted == "9.0")
    config, limits = replace(CONFIG, vocab=9999), Limits(max_prompt_tokens=1024, max_response_tokens=response)
    kernel = fused.choose({"tpu": TPU, "cuda": H100}[platform], jnp.bfloat16, 128)
    made = steps(kernel, 1, config=config, limits=limits, dtype="bfloat16")
    params = made.state_shapes.trained
    traced = made.accumulate.trace(params, params, None, packing.empty(made.shape), np.ones(2, "f"))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    arrays = set(re.findall(r"tensor<([\dx]+)x(\w+)>", text))
    calls = Counter(re.findall(r'custom_call @"?((?:tpu_|__cudnn)[\w$]+)', text))
    return calls, [(math.prod(map(int, shape.split("x"))), dtype) for shape, dtype in arrays]


CALLS = {
    "tpu": {"tpu_custom_call": 4},  # backward, Splash has one kernel for the queries and one for the rest
    "cuda": {"__cudnn$fmhaScaleBiasSoftmax": 2, "__cudnn$fmhaScaleBiasSoftmaxBackward": 1},
}
"""The forward kernel runs twice, since each layer is recomputed."""


@pytest.mark.parametrize("platform", CALLS)
def test_the_update_lowers_to_fused_attention_and_a_chunked_head(platform, monkeypatch):
    calls, arrays = lowered(platform, 3072, monkeypatch)
    assert calls == CALLS[platform]
    # Neither scores, nor logits beyond a chunk.
    assert max(size for size, dtype in arrays if dtype == "f32") == 1024 * 9999


@pytest.mark.parametrize("platform", CALLS)
def test_a_long_row_lowers_to_the_same_kernels_and_one_piece_of_its_mask(platform, monkeypatch):
    calls, arrays = lowered(platform, 24_000, monkeypatch)
    assert calls == CALLS[platform]
    assert max(size for size, _ in arrays) == 2048 * (13 * 2048)
