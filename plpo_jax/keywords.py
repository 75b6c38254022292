"""The keywords of the Python calls, for editors and type checkers. Each is a flag, with `_` for `-`.

The settings classes say what each means, and a test holds these lists to them.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from plpo_jax.task import Task


class RayKeywords(TypedDict, total=False):
    """Those of `RaySettings`."""

    ray: str | None
    ray_wait_seconds: float


class _Model(TypedDict, total=False):
    """Those of `Prompting`, `Limits` and `Devices`."""

    split: str | None
    prompt_style: Literal["auto", "whole-proof", "reasoning", "completion"]
    prompt_template: str | None
    system_prompt: str | None
    prompt_file: str | Path | None
    max_prompt_tokens: int
    max_response_tokens: int
    tensor_parallel: int
    replicas: int
    dtype: Literal["auto", "float32", "bfloat16"]
    remat: bool
    fused_attention: bool
    micro_batch_tokens: int
    sample_batch: int
    lockstep: bool
    distributed: bool


class _Lean(TypedDict, total=False):
    """Those of `LeanSettings`, and where the other settings come from."""

    lean_project: str | Path | None
    lean_repl: str | Path | None
    lean_workers: int | None
    lean_memory_gb: float
    lean_cache: int
    import_seconds: float
    proof_seconds: float
    step_seconds: float
    heartbeats: int
    allow_native: bool
    auto_implicit: bool
    allow_header_axioms: bool
    fill_definitions: bool
    tactics: Sequence[str] | None
    header: str
    scale: Literal["paper", "tiny"]
    config: str | Path | None


class _Vllm(TypedDict, total=False):
    """Those of `VllmSettings`."""

    vllm_servers: int
    vllm_devices: int
    vllm_python: str | None
    vllm_arguments: str
    vllm_urls: Sequence[str]
    vllm_seconds: float
    vllm_tolerance: float


class _Optimiser(TypedDict, total=False):
    """Those of `Optimiser` and `Tracking`."""

    learning_rate: float
    warmup_steps: int
    decay_steps: int
    decay_shape: Literal["cosine", "linear"]
    decay_floor: float
    adam_b1: float
    adam_b2: float
    weight_decay: float
    clip_norm: float
    lora_rank: int
    lora_scale: float
    max_nonfinite: int
    wandb_project: str | None
    wandb_offline: bool


class _Endpoint(TypedDict, total=False):
    """Those of `EndpointSettings`."""

    endpoint: str | None
    key_variable: str
    request_fields: str
    concurrency: int
    request_seconds: float
    retries: int
    backoff_seconds: float


class SftKeywords(_Model, _Lean, _Optimiser, total=False):
    """Those of `fine_tune`."""

    epochs: int
    seed: int
    batch_size: int
    holdout: int
    patience: int
    checkpoints: str | None
    examples: Sequence[Literal["proofs", "traces", "refinements"]]
    verify: Literal["places", "all", "none"]


class TrainKeywords(_Model, _Lean, _Optimiser, _Vllm, RayKeywords, total=False):
    """Those of `train`."""

    iterations: int
    seed: int
    prompts: int
    group_size: int
    minibatch: int
    temperature: float
    overlap: bool
    resample: int
    entropy_share: float
    holdout: int
    eval_every: int
    checkpoint_every: int
    keep_checkpoints: int
    checkpoints: str | None
    advantage: Literal[
        "leave-one-out",
        "group-normalised",
        "pass-at-k",
        "pass-at-k-none",
        "pass-at-k-loo-minus-one",
        "reward",
    ]
    k: int
    loss: str | Callable[..., Any]
    eps_low: float | None
    eps_high: float | None
    rejection: Literal["sum", "average"] | None
    kl_weight: float
    turns: int
    baseline_rewards: Literal["original", "repaired"]
    mismatch_cap: float | None
    accuracy_reward: float
    template_reward: float
    repair: Literal["off", "conditioned", "always"]
    refinement_share: float
    refinement_weight: float
    flawed_proofs: str | Path | None
    mix: Sequence[str | Path]
    mix_weights: Sequence[float]
    pass_rates: Sequence[str | Path]
    min_pass_rate: float
    max_pass_rate: float
    label: str | None


class SweepKeywords(TrainKeywords, total=False):
    """Those of `sweep` and `slurm_array`."""

    model: str | Path
    problems: str | Path | None
    task: Task | str | None
    out: str | Path
    grid: Mapping[str, Sequence[Any]]
    arms: Mapping[str, Mapping[str, Any]]
    test: str | Path | Task | None
    test_settings: Mapping[str, Any]
    seeds: int
    parallel: int | None
    gpus_per_run: int
    only: int | None


class EvalKeywords(_Model, _Lean, _Vllm, _Endpoint, RayKeywords, total=False):
    """Those of `evaluate`."""

    samples: int
    rounds: int
    feedback: Literal["own", "other"]
    temperature: float
    top_p: float
    top_k: int
    seed: int
    seeds: int
    problems_at_once: int
    repair: bool
    turns: int
    generations: str | Path | None
    seconds: float | None
    steps: int | None


class ProverKeywords(TypedDict, total=False):
    """Those of `train_prover`."""

    modules: Sequence[str]
    theorems: int
    form: Literal["linear", "network", "set"]
    epochs: int
    seed: int
    iterations: int
    prompts: int
    group_size: int
    turns: int
    k: int
    learning_rate: float
    lean_project: str | Path | None
    lean_workers: int | None
    lean_memory_gb: float
    import_seconds: float


class ProveKeywords(_Model, _Endpoint, total=False):
    """Those of `prove`."""

    samples: int
    temperature: float
    top_p: float
    top_k: int
    seed: int
    in_place: bool
    seconds: float
    steps: int | None
    lean_project: str | Path | None
    lean_memory_gb: float
    import_seconds: float
