"""The advantages and the loss inside a training step of your own. The policy is a table that learns to count."""

import jax
import jax.numpy as jnp
import optax

from plpo_jax import advantages, losses

GROUP, LENGTH = 32, 4
optimiser = optax.adam(0.1)


def logprobs(table, tokens):
    return jax.nn.log_softmax(table)[jnp.arange(LENGTH), tokens]


@jax.jit
def step(table, moments, key):
    tokens = jax.random.categorical(key, table, shape=(GROUP, LENGTH))
    rewards = jnp.mean(tokens == jnp.arange(LENGTH), axis=-1)
    advantage, mask = advantages.leave_one_out(rewards), jnp.ones(tokens.shape, bool)
    old_logp = logprobs(table, tokens)

    def objective(table):
        return losses.plpo(logprobs(table, tokens), old_logp, advantage, mask)

    for _ in range(2):  # the second update is off-policy, and may reject samples
        gradient, statistics = jax.grad(objective, has_aux=True)(table)
        change, moments = optimiser.update(gradient, moments)
        table = optax.apply_updates(table, change)
    return table, moments, rewards.mean(), statistics["rejected"]


table = jnp.zeros((LENGTH, LENGTH))
moments = optimiser.init(table)
for iteration in range(31):
    table, moments, reward, rejected = step(table, moments, jax.random.key(iteration))
    if iteration % 10 == 0:
        print(f"iteration {iteration}: reward {reward:.2f}, {rejected:.0f} rejected")
