import jax
import numpy as np
import pytest

from plpo_jax.models.attention import attend
from tests import toy


@pytest.mark.parametrize("block", [4, 5, 64])
def test_blocks_give_the_plain_values_and_gradients(block):
    rng = np.random.default_rng(block)
    q, cotangent = np.float32(rng.normal(size=(2, 2, 32, 2, 3, 8)))
    k, v = np.float32(rng.normal(size=(2, 2, 32, 2, 8)))
    # A prompt with three responses, then another with one; a long prompt with one response, then padding.
    until = np.array([[24] * 5 + [14] * 9 + [15] + [24] * 9 + [32] * 8, [29] * 29 + [30, 31, 32]])
    t, s = np.arange(32)[:, None], np.arange(32)

    def plain(q, k, v):
        mask = ((s <= t) & (t < until[:, None]))[:, None]
        return jax.nn.dot_product_attention(q.reshape(2, 32, 6, 8), k, v, mask=mask).reshape(q.shape)

    def blockwise(q, k, v):
        return attend(q, k, v, until, block=block)

    toy.assert_close(*(toy.value_and_gradients(f, (q, k, v), cotangent) for f in (blockwise, plain)))
