"""The accelerators' paths, on a CPU: their values by interpreting them, and their programs by lowering them."""

import math
import re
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
from plpo_jax.models import fused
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


@pytest.mark.parametrize(
    ("platform", "device", "calls"),
    [
        ("tpu", TPU, {"tpu_custom_call"}),
        ("cuda", H100, {"__cudnn$fmhaScaleBiasSoftmax", "__cudnn$fmhaScaleBiasSoftmaxBackward"}),
    ],
)
def test_the_update_lowers_to_fused_attention_and_a_chunked_head(platform, device, calls, monkeypatch):
    from jax._src.cudnn import fused_attention_stablehlo as cudnn

    # JAX asks the card and the library for their versions while it traces.
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91_000)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)
    monkeypatch.setattr(cudnn, "is_cuda_compute_capability_equal", lambda wanted: wanted == "9.0")
    config, limits = replace(CONFIG, vocab=9999), Limits(max_prompt_tokens=1024, max_response_tokens=3072)
    made = steps(fused.choose(device, jnp.bfloat16, 128), 1, config=config, limits=limits, dtype="bfloat16")
    params = made.state_shapes.trained
    traced = made.accumulate.trace(params, params, None, packing.empty(made.shape), np.ones(2, "f"))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert calls <= set(re.findall(r'custom_call @"?([\w$]+)', text))
    sizes = [list(map(int, shape.split("x"))) for shape in set(re.findall(r"tensor<([\dx]+)xf32>", text))]
    assert max(map(math.prod, sizes)) == 1024 * 9999  # neither scores, nor logits beyond a chunk
