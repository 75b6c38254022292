"""The policy's two scorers, one of facts and one of moves."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from plpo_jax.proving.policy.features import BUCKETS, GENERAL, WIDTHS, Rows, nothing
from plpo_jax.proving.policy.history import PENALTIES
from plpo_jax.proving.settings import Form

Weights = dict[str, Any]
"""Each scorer's, under `facts` and `moves`."""

CHANNELS = 64
EMBEDDING, EMBEDDED_BUCKETS = 16, 2048
WORD_SCALE = 0.5
"""Adam moves a rare word as fast as a common one, so at full scale the training files would be learned by heart."""


class Judgement(NamedTuple):
    """What a scorer makes of some rows."""

    first: Float[Array, "*batch rows"]
    """The logits while nothing has been tried. Minus infinity for padding."""
    slopes: Float[Array, "*batch rows measures"]
    """What each measure of `Rows.tried` adds to them."""

    def after(self, tried: Any) -> Float[Array, "*batch rows"]:
        """The logits with that history."""
        return self.first + (self.slopes * tried).sum(-1)


class Scorer(nn.Module):
    """Corrects the guess of each row. Untrained, it changes nothing."""

    form: Form

    @nn.compact
    def __call__(self, rows: Rows) -> Judgement:
        """It does not read `rows.tried`, so a search asks once for each goal."""
        numbers, zeros = jnp.asarray(rows.numbers, jnp.float32), nn.initializers.zeros
        words = WORD_SCALE * nn.Embed(BUCKETS, 1, embedding_init=zeros)(rows.words)
        out = nn.Dense(1 + len(PENALTIES), kernel_init=zeros)(numbers)
        if self.form != "linear":
            out += nn.Dense(1 + len(PENALTIES), kernel_init=zeros)(self._hidden(numbers, rows))
        return Judgement(
            rows.guess + out[..., 0] + words[..., 0].sum(-1), out[..., 1:] + jnp.array(PENALTIES)
        )

    def _hidden(self, numbers: Array, rows: Rows) -> Array:
        """It sees only the general words. With the others it would tell the training files apart, and learn each."""
        embed = nn.Embed(EMBEDDED_BUCKETS, EMBEDDING, embedding_init=nn.initializers.zeros)
        kind = WORD_SCALE * embed(rows.words[..., :GENERAL] % EMBEDDED_BUCKETS).sum(-2)
        x = nn.relu(nn.Dense(CHANNELS)(jnp.concatenate([numbers, kind], -1)))
        if self.form == "set":  # Each row also sees the strongest of its rivals, channel by channel.
            rivals = jnp.max(x, -2, keepdims=True, where=jnp.isfinite(rows.guess)[..., None], initial=0)
            x = nn.relu(x + nn.Dense(CHANNELS, kernel_init=nn.initializers.zeros)(rivals))
        return jnp.asarray(nn.relu(nn.Dense(CHANNELS)(x)))


def initialise(form: Form, seed: int) -> Weights:
    """Weights with which each scorer gives the guesses."""
    return {kind: Scorer(form).init(jax.random.key(seed), nothing(kind).padded(1)) for kind in WIDTHS}


def judge(form: Form, weights: Any, rows: Rows) -> Judgement:
    """By one scorer, with its own weights."""
    return Judgement(*Scorer(form).apply(weights, rows))


def scores(form: Form, weights: Any, rows: Rows) -> Float[Array, "*batch rows"]:
    """The logits, after what the rows say was tried."""
    return judge(form, weights, rows).after(rows.tried)
