import jax.numpy as jnp
import numpy as np
import pytest

from plpo_jax.models import products
from tests import toy


def norm(x, scale):
    return x / jnp.sqrt(jnp.mean(x**2, -1, keepdims=True) + 0.1) * scale


@pytest.mark.parametrize(
    ("fast", "plain", "shapes"),
    [
        (products.linear, lambda x, matrix: x @ matrix.T, [(2, 3, 5), (7, 5)]),
        (products.linear, lambda x, matrix: x @ matrix.T, [(2, 40, 7), (5, 7)]),
        (lambda x, scale: products.rms_norm(x, scale, 0.1), norm, [(2, 3, 4, 5), (5,)]),
    ],
)
def test_a_written_out_gradient_is_the_derived_one(fast, plain, shapes):
    rng = np.random.default_rng(0)
    inputs = [np.float32(rng.normal(size=shape)) for shape in shapes]
    cotangent = np.float32(rng.normal(size=plain(*inputs).shape))
    toy.assert_close(*(toy.value_and_gradients(function, inputs, cotangent) for function in (fast, plain)))
