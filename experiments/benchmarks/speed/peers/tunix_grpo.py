"""Tunix's GRPO with its own sampler: one generation and one optimiser step an iteration, with no KL term."""

import itertools
import time
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import transformers
from tunix.models.llama3 import model as llama
from tunix.models.llama3 import params
from tunix.rl import rl_cluster
from tunix.rl.grpo import grpo_learner
from tunix.rl.rollout import base_rollout

from experiments.benchmarks.speed.jobs import Language, Result


def iterate(job: Language) -> Result:
    """Times each step of Tunix's GRPO learner."""
    dtype, marks = job.settings["dtype"], []
    mesh = jax.make_mesh((1, 1), ("fsdp", "tp"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
    shape, prompt_tokens = _shape(job), max(map(len, job.prompts))
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model, bos_token=None)  # or Tunix adds it
    groups = max(1, job.settings["micro"] // job.group)
    config = rl_cluster.ClusterConfig(
        role_to_mesh=dict.fromkeys(rl_cluster.Role, mesh),
        training_config=rl_cluster.RLTrainingConfig(
            actor_optimizer=optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-6)),
            eval_every_n_steps=10**6,
            max_steps=job.iterations,
            mini_batch_size=len(job.prompts),
            train_micro_batch_size=groups,
            rollout_micro_batch_size=len(job.prompts),
        ),
        rollout_config=base_rollout.RolloutConfig(
            max_tokens_to_generate=job.longest,
            max_prompt_length=prompt_tokens,
            kv_cache_size=prompt_tokens + job.longest,
            temperature=job.temperature,
            eos_tokens=[tokenizer.eos_token_id if job.natural else shape.vocab_size],
        ),
    )
    cluster = rl_cluster.RLCluster(
        actor=params.create_model_from_safe_tensors(str(job.model), shape, mesh, jnp.dtype(dtype)),
        tokenizer=tokenizer,
        cluster_config=config,
    )

    def mark() -> None:
        jax.block_until_ready([array for array in jax.live_arrays() if not array.is_deleted()])
        marks.append(time.perf_counter())

    def batches() -> Iterator[dict[str, Any]]:
        for _ in range(job.iterations):
            mark()
            yield {"prompts": np.array(job.texts)}

    def reward(prompts: list[str], completions: list[str], **_: Any) -> list[float]:
        return [job.reward(len(marks) - 1, str(prompt), i) for i, prompt in enumerate(prompts)]

    learner = grpo_learner.GRPOLearner(
        cluster, grpo_learner.GRPOConfig(num_generations=job.group, beta=0.0), reward
    )
    with mesh:
        learner.train(batches())
    mark()
    seconds = [b - a for a, b in itertools.pairwise(marks)]
    return Result(
        job.by_case(seconds),
        f"{version('google-tunix')}, JAX {jax.__version__}, {dtype}, micro-batches of {groups * job.group}",
    )


def _shape(job: Language) -> Any:
    config = transformers.AutoConfig.from_pretrained(job.model)
    return llama.ModelConfig(
        num_layers=config.num_hidden_layers,
        vocab_size=config.vocab_size,
        embed_dim=config.hidden_size,
        hidden_dim=config.intermediate_size,
        num_heads=config.num_attention_heads,
        head_dim=config.head_dim,
        num_kv_heads=config.num_key_value_heads,
        rope_theta=config.rope_parameters["rope_theta"],
        norm_eps=config.rms_norm_eps,
        weight_tying=config.tie_word_embeddings,
        # It trains on no less than a group, whose activations on real text would fill the machine.
        remat_config=llama.RematConfig.DECODER if job.natural else llama.RematConfig.NONE,
    )
