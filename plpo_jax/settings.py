"""Settings. Each field is a command-line flag, and defaults to the ProofAug+ paper's value if it gives one.

A field declared with `placement` only says where, how fast or for how long a run goes, and may change on
resume. Every other field defines the experiment. A stored run that lacks a field has its default, unless
the field is declared with `added`.
"""

import json
import math
import re
import shlex
from dataclasses import dataclass, field, fields
from typing import Any, Literal
from urllib.parse import urlsplit

from plpo_jax.errors import UsageError, require


def placement(default: Any) -> Any:
    """A field that only says where, how fast or for how long a run goes, and may change on resume."""
    return field(default=default, metadata={"placement": True})


def added(default: Any, *, older: Any) -> Any:
    """A field whose `default` is not how runs behaved before it existed. A run that lacks it has `older`."""
    return field(default=default, metadata={"older": older})


class Auto(int):
    """The default of a setting that `runs.tuning` chooses. Code that makes no choice gets this number."""

    def __repr__(self) -> str:
        return "auto"


class Numbers:
    """Refuses negative and non-finite numbers, and zero in the fields that `_positive` names."""

    _positive = ""

    def __post_init__(self) -> None:
        for setting in fields(self):  # type: ignore[arg-type]
            value, flag = getattr(self, setting.name), "--" + setting.name.replace("_", "-")
            if isinstance(value, int | float):
                if setting.name in self._positive.split():
                    require(0 < value < math.inf, f"{flag} must be greater than 0, not {value}")
                require(0 <= value < math.inf, f"{flag} must be 0 or more, not {value}")


@dataclass(frozen=True, kw_only=True)
class Limits(Numbers):
    """Lengths, in tokens."""

    max_prompt_tokens: int = 1024
    """Longer prompts are skipped and counted."""
    max_response_tokens: int = 3072
    """Longer responses are cut here when sampling, and skipped and counted when fine-tuning."""

    _positive = "max_prompt_tokens max_response_tokens"


@dataclass(frozen=True, kw_only=True)
class Objective(Numbers):
    """What is optimised."""

    advantage: Literal[
        "leave-one-out",
        "group-normalised",
        "pass-at-k",
        "pass-at-k-none",
        "pass-at-k-loo-minus-one",
        "reward",
    ] = "leave-one-out"
    """How a group's rewards become advantages. pass-at-k has the leave-one-out baseline; reward has none."""
    k: int = 4
    """The k of the pass-at-k advantages."""
    loss: str = "plpo"
    """plpo, gspo, grpo, likelihood, or your own as package:function."""
    eps_low: float | None = None
    """Reject a negative advantage when the ratio is below 1 - this. None: the loss's default."""
    eps_high: float | None = None
    """Reject a positive advantage when the ratio is above 1 + this. None: the loss's default."""
    rejection: Literal["sum", "average"] | None = None
    """Whether that ratio is the sequence's or its mean per token. None: the loss's default."""
    kl_weight: float = 0.0
    """Weight of the KL divergence from the starting model."""
    baseline_rewards: Literal["original", "repaired"] = "original"
    """Which rewards of the other samples a baseline uses when some were repaired."""
    mismatch_cap: float | None = None
    """Weight a sample from vLLM by its probability under the trainer over that under vLLM, up to this."""

    _positive = "k mismatch_cap"


@dataclass(frozen=True, kw_only=True)
class Optimiser(Numbers):
    """AdamW on fp32 weights."""

    learning_rate: float = 1e-6
    """Constant after the warm-up, unless --decay-steps is given."""
    warmup_steps: int = 0
    """Updates over which the learning rate rises linearly."""
    decay_steps: int = 0
    """Updates after the warm-up over which the learning rate falls to its floor. 0: it does not fall."""
    decay_shape: Literal["cosine", "linear"] = "cosine"
    """How it falls during those updates."""
    decay_floor: float = 0.1
    """The share of --learning-rate that is left after them."""
    adam_b1: float = 0.9
    """The decay of the gradient's running mean."""
    adam_b2: float = 0.95
    """The decay of its square's."""
    weight_decay: float = 0.0
    """Applies to matrices, not to norms or biases."""
    clip_norm: float = 1.0
    """Bound on the gradient's global norm."""
    lora_rank: int = 0
    """Train adapters of this rank and freeze the model. 0 trains every weight."""
    lora_scale: float = 2.0
    """LoRA's alpha divided by its rank."""
    max_nonfinite: int = placement(3)
    """Stop after this many non-finite gradients in a row."""

    _positive = "clip_norm lora_scale max_nonfinite"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(max(self.adam_b1, self.adam_b2) < 1, "--adam-b1 and --adam-b2 must be below 1")
        require(self.decay_floor <= 1, "--decay-floor is a share of --learning-rate, and must be at most 1")


@dataclass(frozen=True, kw_only=True)
class Devices(Numbers):
    """Where and in what pieces the model runs."""

    tensor_parallel: int = placement(1)
    """Devices that share each matrix product."""
    replicas: int = placement(1)
    """Whole copies of the weights. Within a copy they are sharded (FSDP)."""
    dtype: Literal["auto", "float32", "bfloat16"] = placement("auto")
    """Precision of the arithmetic. auto: bfloat16, but float32 on a CPU that would gain nothing from it."""
    remat: bool = placement(Auto(True))
    """Recompute each layer in the backward pass, to save memory. auto: only if memory needs it."""
    fused_attention: bool = placement(True)
    """Use cuDNN's attention on a GPU and Splash on a TPU, where they apply."""
    micro_batch_tokens: int = placement(Auto(512))
    """The most tokens per device in one pass of the learner; raised to fit the longest prompt and response."""
    sample_batch: int = placement(Auto(128))
    """Responses per device that are decoded together; raised to fit one group. auto: as many as fit."""
    lockstep: bool = placement(False)
    """Sample in fixed batches, one token a row, with no planning on the host. The samples are the same."""
    distributed: bool = placement(False)
    """Join the other hosts through jax.distributed."""

    _positive = "tensor_parallel replicas micro_batch_tokens sample_batch"


@dataclass(frozen=True, kw_only=True)
class RaySettings(Numbers):
    """Where the Lean workers, the provers and the vLLM servers run."""

    ray: str | None = placement(None)
    """local starts a Ray cluster on this machine, and HOST:PORT joins yours. None: no Ray, unless vLLM needs it."""
    ray_wait_seconds: float = placement(120.0)
    """How long to wait for an actor to get its resources, or to give a sign of life."""

    _positive = "ray_wait_seconds"


@dataclass(frozen=True, kw_only=True)
class VllmSettings(Numbers):
    """Sampling with vLLM. Without servers or URLs, JAX samples."""

    vllm_servers: int = placement(0)
    """Launch this many servers, as Ray actors."""
    vllm_devices: int = placement(1)
    """GPUs that share each launched server's matrix products."""
    vllm_python: str | None = placement(None)
    """The interpreter that has vLLM. None: this one."""
    vllm_arguments: str = placement("")
    """More flags for each launched server, as in --vllm-arguments="--enforce-eager"."""
    vllm_urls: tuple[str, ...] = placement(())
    """Running servers to use. Their weights are replaced."""
    vllm_seconds: float = placement(900.0)
    """The time allowed for one request, and for a server that you run to come back."""
    vllm_tolerance: float = placement(0.1)
    """The mean gap per token between a server's log-probs and the trainer's above which a sync has failed."""

    _positive = "vllm_devices vllm_seconds vllm_tolerance"

    def __post_init__(self) -> None:
        super().__post_init__()
        for url in self.vllm_urls:
            require(
                re.fullmatch(r"https?://[^/\s]+/?", url),
                f"--vllm-urls takes a server's root, such as http://127.0.0.1:8000, not {url!r}",
            )
        try:
            shlex.split(self.vllm_arguments)
        except ValueError as error:
            raise UsageError(f"--vllm-arguments: {error}") from None

    @property
    def in_use(self) -> bool:
        """Whether vLLM samples."""
        return bool(self.vllm_servers or self.vllm_urls)


@dataclass(frozen=True, kw_only=True)
class EndpointSettings(Numbers):
    """Sampling from an OpenAI-compatible server."""

    endpoint: str | None = placement(None)
    """The server's URL, such as http://127.0.0.1:8000/v1. --model is then its name for the model."""
    key_variable: str = placement("OPENAI_API_KEY")
    """The environment variable that holds the key. The key is sent to that server alone, and never stored."""
    request_fields: str = ""
    """A JSON object of more fields for each request. A null takes a field out."""
    concurrency: int = placement(32)
    """Requests in flight. Each asks for one response."""
    request_seconds: float = placement(1800.0)
    """The time allowed for one request."""
    retries: int = placement(8)
    """Tries after the first, on status 429 or 5xx or a lost connection. Then the command stops."""
    backoff_seconds: float = placement(1.0)
    """The wait between tries doubles from this, up to a minute. A server's Retry-After takes its place."""

    _positive = "concurrency request_seconds"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.endpoint is None or re.fullmatch(r"https?://[^/\s@?#]+(/[^\s?#]*)?", self.endpoint),
            "--endpoint takes a URL with no password or query, such as http://127.0.0.1:8000/v1",
        )
        require(self.concurrency <= 4096, "--concurrency must be at most 4096")
        try:
            _ = urlsplit(self.endpoint or "").port, self.fields
        except (ValueError, TypeError, RecursionError) as error:
            raise UsageError(
                f"--endpoint must be a URL, and --request-fields a JSON object: {error}"
            ) from None

    @property
    def fields(self) -> dict[str, Any]:
        """`request_fields`, parsed."""
        return {**json.loads(self.request_fields or "{}")}


@dataclass(frozen=True, kw_only=True)
class Schedule(Numbers):
    """The RL loop."""

    iterations: int = placement(1000)
    """Train until this many iterations are done, those before a resume included."""
    seed: int = 0
    """Decides the order of the prompts, the samples, and the first values of any adapters."""
    prompts: int = 64
    """Prompts per iteration."""
    group_size: int = 8
    """Responses per prompt."""
    minibatch: int = 8
    """Prompts per update."""
    temperature: float = 0.6
    """Of the policy that is sampled and trained."""
    overlap: bool = False
    """Sample and score the next batch during this one's update, so from a policy one iteration old."""
    resample: int = 0
    """Replace each group whose rewards are all equal with a new prompt's, up to this many times an iteration."""
    entropy_share: float = 0.25
    """Share of the groups, drawn at random, on which entropy is measured."""
    holdout: int = 0
    """Problems to keep out of training and evaluate on."""
    eval_every: int = placement(20)
    """Iterations between evaluations on the held-out problems."""
    checkpoint_every: int = placement(10)
    """Iterations between checkpoints. The last iteration always has one."""
    keep_checkpoints: int = placement(2)
    """Older checkpoints are deleted."""
    checkpoints: str | None = placement(None)
    """Where the checkpoints go: another folder, or a URL such as gs://bucket/run. At first, None means in --out."""

    _positive = (
        "iterations prompts minibatch temperature entropy_share eval_every checkpoint_every keep_checkpoints"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.entropy_share <= 1, "--entropy-share must be at most 1")
        require(
            self.group_size >= 2,
            f"--group-size must be at least 2, not {self.group_size}: a response is judged against the "
            "others in its group, so a group of one trains nothing",
        )


@dataclass(frozen=True, kw_only=True)
class Selection(Numbers):
    """Which problems are drawn, and how often."""

    mix_weights: tuple[float, ...] = ()
    """The relative shares of the draws: first for --problems, then for each file of --mix. By default, equal."""
    pass_rates: tuple[str, ...] = placement(())
    """Runs of `plpo eval` on the training problems, which the next two flags go by."""
    min_pass_rate: float = 0.0
    """Leave out the problems that were solved less often than this."""
    max_pass_rate: float = 1.0
    """Leave out the problems that were solved more often than this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            all(0 <= weight < math.inf for weight in self.mix_weights) and any(self.mix_weights or [1]),
            "--mix-weights must be 0 or more, and not all 0",
        )
        require(
            self.min_pass_rate <= self.max_pass_rate <= 1,
            "--min-pass-rate must be at most --max-pass-rate, and that at most 1. 0.75 means 75%",
        )


@dataclass(frozen=True, kw_only=True)
class Tracking:
    """Weights & Biases, which is off unless a project is named."""

    wandb_project: str | None = placement(None)
    """Also record the settings and the metrics in this project. It needs the wandb extra."""
    wandb_offline: bool = placement(False)
    """Only write W&B's files in the run's folder, for `wandb sync` to send later."""

    def __post_init__(self) -> None:
        require(
            re.fullmatch(r"[^/\\#?%:]{0,128}", self.wandb_project or ""),
            "--wandb-project takes up to 128 characters, and none of / \\ # ? % and :. Give a team as WANDB_ENTITY",
        )


@dataclass(frozen=True, kw_only=True)
class Epochs(Numbers):
    """Supervised fine-tuning."""

    epochs: int = placement(3)
    """Most passes over the examples."""
    seed: int = 0
    """Decides the order of the examples, and the first values of any adapters."""
    batch_size: int = 32
    """Examples per update."""
    holdout: int = 0
    """Problems to keep for validation, with all their examples. The run's model is then that of its best epoch."""
    patience: int = placement(3)
    """Stop after this many epochs without a lower validation loss."""
    checkpoints: str | None = placement(None)
    """Where the checkpoints go: another folder, or a URL such as gs://bucket/run. At first, None means in --out."""

    _positive = "epochs batch_size patience"


@dataclass(frozen=True, kw_only=True)
class Attempts(Numbers):
    """Evaluation."""

    samples: int = 8
    """Responses per problem in each round."""
    rounds: int = 1
    """Each round after the first revises the failures. Best-of-N is given as many samples in all."""
    feedback: Literal["own", "other"] = "own"
    """other shows a revision the errors of another problem's proof, to test whether the model reads them."""
    temperature: float = 0.6
    """Of the sampling."""
    top_p: float = 1.0
    """Sample from the likeliest tokens that together have this probability. Published scores often use 0.95."""
    top_k: int = 0
    """Sample from this many of the likeliest tokens. 0: from all of them."""
    seed: int = 0
    """Decides the samples."""
    seeds: int = placement(1)
    """Repeat with this many seeds, counting up from --seed."""
    problems_at_once: int = placement(64)
    """Problems between saves."""

    _positive = "samples rounds temperature top_p seeds problems_at_once"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.top_p <= 1, "--top-p must be at most 1")


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """Everything that the RL loop itself needs, for any task."""

    schedule: Schedule = Schedule()
    objective: Objective = Objective()
    optimiser: Optimiser = Optimiser()
    limits: Limits = Limits()
    devices: Devices = Devices()
    selection: Selection = Selection()
    tracking: Tracking = Tracking()


@dataclass(frozen=True, kw_only=True)
class SftSettings:
    """Everything that fine-tuning itself needs, for any examples."""

    schedule: Epochs = Epochs()
    optimiser: Optimiser = Optimiser(learning_rate=1e-5, warmup_steps=10)
    limits: Limits = Limits()
    devices: Devices = Devices()
    tracking: Tracking = Tracking()


@dataclass(frozen=True, kw_only=True)
class EvalSettings:
    """What an evaluation does, for any task."""

    attempts: Attempts = Attempts()
    repair: bool = False
    """Also repair each failure, and report the rates with repair beside those without."""
    limits: Limits = Limits()
    devices: Devices = Devices()
