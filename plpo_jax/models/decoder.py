"""The Llama and Qwen decoder. Letters are those of `attention`, with e for the embedding."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh
from jaxtyping import Float, Int

from plpo_jax.models import attention, fused, lora, products, weights
from plpo_jax.models.config import ModelConfig
from plpo_jax.models.sharding import constrain

Attend = Callable[[Array, Array, Array, Any], tuple[Array, Any]]
"""(queries, keys, values, context) -> (output, whatever the caller wants to keep from the layer)"""


COSTLY = jax.checkpoint_policies.save_only_these_names("product", "attention")
"""What the backward pass keeps without `remat`. The rest is quicker to recompute than to store."""


class Decoder(nn.Module):
    """Variables are `params` (see `weights.describe`) and, optionally, `lora` (see `lora.describe`).

    The adapters in `lora` are those being trained. `params` may carry others (see `lora.attach`).
    """

    config: ModelConfig
    dtype: Any = jnp.float32
    remat: bool = False
    block: int = 512
    """Tokens in a block of attention."""
    mesh: Mesh | None = None
    lora_scale: float = 1.0
    kernel: fused.Kernel | None = None
    """For attention. Without one, attention is blockwise."""

    wide: bool = False
    """Only the products' operands have `dtype`, and the rest is float32. A CPU has no other bfloat16 arithmetic."""

    def setup(self) -> None:
        """Declares the weights outside the layers."""
        self.outer = {
            name: self.param(name, weight.initial)
            for name, weight in weights.describe(self.config).items()
            if name != "layers"
        }

    def __call__(self, tokens: Int[Array, "b t"]) -> Float[Array, "b t vocab"]:
        """Logits of plain, unpacked sequences."""
        positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
        hidden, _ = self.hidden(tokens, positions, jnp.full_like(tokens, tokens.shape[1]))
        return products.linear(hidden, output_head(self.outer))

    @nn.compact
    def hidden(
        self, tokens: Int[Array, "b t"], positions: Int[Array, "b t"], until: Int[Array, "b t"]
    ) -> tuple[Float[Array, "b t e"], tuple[Array, Array]]:
        """Final hidden states of packed rows, and every layer's keys and values."""

        def attend(q: Array, k: Array, v: Array, until: Array) -> tuple[Array, tuple[Array, Array]]:
            if self.kernel and self.mesh:
                return fused.attend(self.kernel, self.mesh, q, k, v, until), (k, v)
            return attention.attend(q, k, v, until, block=self.block), (k, v)

        stack = nn.scan(
            nn.remat(Layer, prevent_cse=False, policy=None if self.remat else COSTLY),
            variable_axes={"params": 0, "lora": 0},
            split_rngs={"params": True},
            in_axes=nn.broadcast,
            length=self.config.layers,
        )(self.config, attend, self.mesh, self.lora_scale, self.dtype, name="layers")
        x = self._embed(tokens).astype(self.stream)
        x, (keys, values) = stack(x, rotation_at(self.config, positions), until)
        return self._finish(x), (keys.astype(self.dtype), values.astype(self.dtype))

    @property
    def stream(self) -> Any:
        """The precision between products."""
        return jnp.float32 if self.wide and not self.kernel else self.dtype

    def step(
        self,
        layers: Sequence[weights.Params],
        tokens: Array,
        rotation: tuple[Array, Array],
        attend: Attend,
        caches: Sequence[Any],
    ) -> tuple[Array, list[Any]]:
        """One decoding step. The layers come unstacked: slicing them for each token would copy the model."""
        x, kept = self._embed(tokens), []
        layer = Layer(self.config, attend, self.mesh, parent=None)
        for params, cache in zip(layers, caches, strict=True):
            x, new_cache = layer.apply({"params": params}, x, rotation, cache)
            kept.append(new_cache)
        return self._finish(x), kept

    def _embed(self, tokens: Array) -> Array:
        return constrain(self.outer["embedding"][tokens].astype(self.dtype), self.mesh, "batch")

    def _finish(self, x: Array) -> Array:
        return products.rms_norm(x, self.outer["final_norm"], self.config.norm_eps).astype(self.dtype)


class Layer(nn.Module):
    """Attention and then the MLP, each on the normalised input and added to it."""

    config: ModelConfig
    attend: Attend
    mesh: Mesh | None = None
    lora_scale: float = 1.0
    dtype: Any = None
    """Of the products' operands. None: that of the input."""

    def setup(self) -> None:
        """Declares the layer's weights."""
        described = weights.describe_layer(self.config)
        self.weights = {name: self.param(name, weight.initial) for name, weight in described.items()}

    def __call__(self, x: Array, rotation: tuple[Array, Array], context: Any) -> tuple[Array, Any]:
        config, h = self.config, self._norm("attention_norm", x)
        q = self._linear("q", h, "q").reshape(*x.shape[:2], config.heads, config.head_dim)
        k, v = (self._linear(name, h, "kv").reshape(*x.shape[:2], -1, config.head_dim) for name in "kv")
        if config.family == "qwen3":
            q, k = self._norm("q_norm", q), self._norm("k_norm", k)
        q = _rotate(q, *rotation).reshape(*k.shape[:3], -1, config.head_dim)
        attended, kept = self.attend(q, _rotate(k, *rotation), v, context)
        x += self._linear("o", attended.reshape(*x.shape[:2], -1))

        h = self._norm("mlp_norm", x)
        h = jax.nn.silu(self._linear("gate", h, "mlp")) * self._linear("up", h, "mlp")
        return x + self._linear("down", h), kept

    def _norm(self, name: str, x: Array) -> Array:
        return products.rms_norm(x, self.weights[name], self.config.norm_eps)

    def _linear(self, name: str, x: Array, axis: str = "") -> Array:
        dtype = self.dtype or x.dtype

        def product(inputs: Array, matrix: Array) -> Array:
            return products.linear(inputs.astype(dtype), matrix)

        y = product(x, self.weights[name])
        carried: weights.Params = self.get_variable("params", lora.ATTACHED, {})
        for adapter, scale in (carried.get(name), 1), (self.get_variable("lora", name), self.lora_scale):
            if adapter:  # added before the sum is rounded, or a small update would vanish
                y += product(product(x, adapter["a"]), scale * adapter["b"])
        if f"{name}_bias" in self.weights:
            y += self.weights[f"{name}_bias"].astype(x.dtype)
        y = checkpoint_name(y.astype(dtype), "product") if dtype == x.dtype else _kept_narrow(y)
        return constrain(y, self.mesh, "batch", "", axis)


@jax.custom_jvp
def _kept_narrow(y: Array) -> Array:
    """Rounds to bfloat16, and keeps the bits as integers. A CPU would widen all layers' floats to write one's."""
    bits = checkpoint_name(lax.bitcast_convert_type(y.astype(jnp.bfloat16), jnp.uint16), "product")
    return lax.bitcast_convert_type(bits.astype(jnp.uint32) << 16, jnp.float32)


_kept_narrow.defjvp(lambda primals, tangents: (_kept_narrow.fun(*primals), tangents[0]))


def output_head(params: Any) -> Float[Array, "vocab e"]:
    """The head's own matrix, or the embedding if the two are tied."""
    return params.get("head", params["embedding"])


def rotation_at(config: ModelConfig, positions: Array) -> tuple[Array, Array]:
    """The cosines and sines that rotate queries and keys, each [*positions, 1, d / 2]."""
    rope = config.rope
    frequency = float(rope.theta) ** -(np.arange(0, config.head_dim, 2) / config.head_dim)
    unscaled = np.zeros_like(frequency)
    if rope.rope_type == "llama3":  # fast components keep their frequency, slow ones are stretched
        turns = rope.original_max_position_embeddings * frequency / (2 * np.pi)
        unscaled = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [0, 1])
    if rope.rope_type == "yarn":  # the same, but linear in the component's number (Peng et al., 2023)
        unscaled = np.interp(np.arange(len(frequency)), _yarn_ramp(config), [1, 0])
    angle = positions[..., None, None] * np.float32(frequency * (unscaled + (1 - unscaled) / rope.factor))
    return rope.gain * jnp.cos(angle), rope.gain * jnp.sin(angle)


def _yarn_ramp(config: ModelConfig) -> tuple[float, float]:
    """The components that turn `beta_fast` and `beta_slow` times in the original context."""
    rope = config.rope
    turns = rope.original_max_position_embeddings / (2 * np.pi * np.array([rope.beta_fast, rope.beta_slow]))
    first, last = config.head_dim / 2 * np.log(turns) / np.log(rope.theta)
    first, last = (np.floor(first), np.ceil(last)) if rope.truncate else (first, last)
    first, last = max(first, 0), min(last, config.head_dim - 1)
    return first, max(last, first + 1e-3)


def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(x.dtype)
