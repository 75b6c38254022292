"""How much of a small LoRA update reaches the log-probs in bfloat16: `python -m experiments.benchmarks.lora_rounding`.

The update is Adam's first step towards some responses: every entry of B has one size, and its gradient's sign.
A share is the rise of their mean log-prob, over its rise in float32.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro

from lean_bridge.generator import generate
from plpo_jax import losses
from plpo_jax.learner.learner import Learner, measure
from plpo_jax.learner.packing import Sample
from plpo_jax.learner.steps import Loss, Steps
from plpo_jax.models import lora
from plpo_jax.models.hugging_face import Model, open_model
from plpo_jax.models.policy import Policy, make_policy
from plpo_jax.models.weights import Params
from plpo_jax.rollout import decoding
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.settings import Devices, Limits, Optimiser


@dataclass(frozen=True, kw_only=True)
class Options:
    """Print the share of a LoRA update that survives each way of computing in bfloat16."""

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """One whose weights are bfloat16."""
    rank: int = 16
    sizes: tuple[float, ...] = (1e-5, 1e-4)
    """Of each entry of B."""
    samples: int = 16
    """Generated theorems, each cut to a prompt of 8 tokens and a response of 16."""


def make_learner(model: Model, samples: Sequence[Sample], rank: int, dtype: Any) -> Learner:
    """For samples that all have the same lengths."""
    prompt, response = map(len, samples[0].text)
    limits = Limits(max_prompt_tokens=prompt, max_response_tokens=response)
    policy = make_policy(
        model.config, limits, Devices(dtype=dtype), temperature=1.0, vocabulary=model.tokenizer.size
    )
    tokens = min(512, len(samples) * (prompt + response))
    return Learner(
        Steps(policy, Loss(losses.likelihood), Optimiser(lora_rank=rank), tokens=tokens, samples=64), model
    )


def forced_sampler(policy: Policy, samples: Sequence[Sample]) -> Callable[[Params], float]:
    """The mean log-prob that the sampler's own programs give the responses, when made to draw them."""
    responses, seen, draw = jnp.array([sample.response for sample in samples]), list[Any](), decoding._draw
    sampler = JaxSampler(policy, (-1,), group_size=1, batch=len(samples), most=len(samples), lockstep=True)

    def forced(logits: jax.Array, *others: Any) -> decoding.Progress:
        wanted = jax.nn.one_hot(
            responses[others[-1].rows.response, others[-1].step], logits.shape[-1], dtype=bool
        )
        jax.debug.callback(seen.append, jnp.sum(jax.nn.log_softmax(logits), -1, where=wanted).mean())
        return draw(jnp.where(wanted, 0.0, -1e9), *others)

    def mean_logp(params: Params) -> float:
        seen.clear()
        with patch.object(decoding, "_draw", forced):
            list(sampler.sample(params, [sample.prompt for sample in samples], range(len(samples))))
        jax.effects_barrier()
        return float(np.mean(seen))

    return mean_logp


def shares(
    model: Model, samples: Sequence[Sample], rank: int, sizes: Sequence[float]
) -> dict[str, list[float]]:
    """For each way, the share at each size."""
    exact, learner = (make_learner(model, samples, rank, dtype) for dtype in ("float32", "bfloat16"))
    start, gradient = exact.state.trained["layers"], exact.gradient(samples)[0]["layers"]
    sampled = forced_sampler(learner.steps.policy, samples)

    def mean(measured: Sequence[Any]) -> float:
        return float(np.mean([one.logp for one in measured]))

    def at(size: float) -> dict[str, float]:
        moved = {name: start[name] | {"b": -size * jnp.sign(gradient[name]["b"])} for name in start}
        exact.state = learner.state = learner.state._replace(trained={"layers": moved})
        served = {"params": lora.merged(learner.weights(), "bfloat16")}
        return {
            "float32": mean(exact.measure(samples)),
            "learner": mean(learner.measure(samples)),
            "sampler": sampled(learner.weights()),
            "merged, rounded at random": mean(measure(learner.steps, served, samples)),
            "merged, rounded to the nearest": sampled(optax.tree.cast(exact.weights(), jnp.bfloat16)),
        }

    before, *after = map(at, (0.0, *sizes))
    return {
        way: [(one[way] - before[way]) / (one["float32"] - before["float32"]) for one in after]
        for way in before
    }


def main(options: Options) -> None:
    """Prints a row for each way."""
    model = open_model(options.model)
    texts = [model.tokenizer.encode_response(problem.proof) for problem in generate(options.samples, 0)]
    samples = [Sample(ids[-24:-16], ids[-16:]) for ids in texts if len(ids) >= 24]
    print(f"{'|B|':32}", *(f"{size:>6g}" for size in options.sizes))
    for way, row in shares(model, samples, options.rank, options.sizes).items():
        print(f"{way:32}", *(f"{share:>6.0%}" for share in row))


if __name__ == "__main__":
    main(tyro.cli(Options))
