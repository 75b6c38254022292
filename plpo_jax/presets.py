"""The papers' algorithms, each a few settings away from the defaults, which are PLPO's."""

from typing import Any, Literal

Preset = Literal[
    "plpo",
    "grpo-hybrid",
    "gspo",
    "gspo-wide",
    "gspo-sum",
    "proofaug-plus",
    "direct-replacement",
    "t-rl",
    "grpo",
    "expert-iteration",
    "self-imitation",
    "correction",
]

_T_RL_SAMPLING = {
    "group_size": 32,
    "temperature": 1.0,
    "max_prompt_tokens": 2000,
    "max_response_tokens": 8096,
    "proof_seconds": 100,
    "prompt_style": "reasoning",
}
# The paper gives no value for epsilon, the KL's weight or the refinement task's.
_T_RL_TASKS = _T_RL_SAMPLING | {
    "accuracy_reward": 0.9,
    "template_reward": 0.1,
    "refinement_share": 0.25,
    "eps_low": 0.2,
    "eps_high": 0.2,
    "kl_weight": 1e-4,
}

PRESETS: dict[Preset, dict[str, Any]] = {
    "plpo": {},
    "grpo-hybrid": {"loss": "grpo"},
    "gspo": {"loss": "gspo"},
    "gspo-wide": {"loss": "gspo", "eps_low": 0.2, "eps_high": 0.27},
    "gspo-sum": {"loss": "gspo", "eps_low": 0.2, "eps_high": 0.27, "rejection": "sum"},
    "proofaug-plus": {"repair": "conditioned"},
    "direct-replacement": {"loss": "grpo", "repair": "always", "baseline_rewards": "repaired"},
    "t-rl": _T_RL_TASKS | {"advantage": "pass-at-k"},
    "grpo": _T_RL_TASKS | {"advantage": "group-normalised", "loss": "grpo"},
    "expert-iteration": _T_RL_SAMPLING | {"advantage": "reward", "loss": "likelihood"},
    "self-imitation": {"advantage": "reward", "loss": "likelihood", "temperature": 1.0},
    "correction": {"turns": 3, "max_prompt_tokens": 8192},
}

_TINY_SAMPLING = {
    "temperature": 1.0,
    "max_prompt_tokens": 320,
    "max_response_tokens": 64,
    "prompt_style": "auto",
}

TINY: dict[str, dict[str, Any]] = {
    "sft": {"learning_rate": 2e-3, "warmup_steps": 40, "batch_size": 16, "epochs": 60, "weight_decay": 0.1},
    "train": {
        "learning_rate": 1e-4,
        "warmup_steps": 8,
        "prompts": 32,
        "group_size": 8,
        "iterations": 64,
        **_TINY_SAMPLING,
    },
    "eval": {name: value for name, value in _TINY_SAMPLING.items() if name != "prompt_style"},
}
"""What `--scale tiny` changes, by command: the demo's sizes and learning rates."""


def values(command: str, scale: str, preset: Preset = "plpo") -> dict[str, Any]:
    """The settings that a preset and a `--scale` give to the command `sft`, `train` or `eval`."""
    return PRESETS[preset] | (TINY[command] | {"remat": False} if scale == "tiny" else {})
