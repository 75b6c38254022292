"""Choosing the precision, the recomputation and the batches that the user has left to `auto`.

The choice is the quickest that fits, by a count of bytes. Where that is close, the compiler is asked.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import psutil
from jax.sharding import Mesh

from plpo_base import within_container
from plpo_jax import hosts
from plpo_jax.models import sharding, weights
from plpo_jax.models.config import ModelConfig
from plpo_jax.runs import folder
from plpo_jax.settings import Auto, Devices, Limits, Optimiser

log = logging.getLogger(__name__)

NOTE = "chosen"
"""The choice's key among the notes of `run.json`."""
VERSION = 1
CHOSEN = ("dtype", "remat", "micro_batch_tokens", "sample_batch")
ROW_TOKENS = {"cpu": 2048, "other": 4096}
"""Past these a pass of the learner is no quicker for each token. cuDNN's mask makes it slower."""
SAMPLES = {"cpu": 256, "other": 512}
PAGES = {"cpu": 32, "other": 128}
"""Tokens in a page of the sampler's cache."""
WIDE = 512
"""A narrower model gains nothing from bfloat16 on a CPU."""
runs_at_once = 1
"""How many runs share this machine's memory. A sweep's worker sets it."""


class Work(NamedTuple):
    """What the choice is for."""

    config: ModelConfig
    limits: Limits
    optimiser: Optimiser | None = None
    """None: nothing is trained."""
    groups: int = 1
    """In an update."""
    group_size: int = 1
    copies: int = 0
    """Of the weights, besides the trained ones: a KL term's reference, and the old policy with overlap."""
    singles: bool = False
    """Whether later turns or rounds give each response a prompt of its own."""


class Choice(NamedTuple):
    """Settings with nothing left to choose, and how a run records them."""

    devices: Devices
    note: dict[str, Any]


def choose(
    work: Work,
    given: Devices,
    run: Path | None = None,
    *,
    compiled: Callable[[Devices, Mesh], int] | None = None,
    mesh: Mesh | None = None,
    memory: int | None = None,
) -> Choice:
    """Fills in each setting that is `auto`, and prints the result. Every host must call it.

    Args:
        work: The model and the run's sizes.
        given: The user's settings.
        run: The run's folder. A run that has begun with the same devices and flags keeps its choice.
        compiled: The compiler's estimate of a gradient's bytes on each device.
        mesh: By default all the devices, divided as `given` says.
        memory: Bytes to plan for on each device, which is then taken to be an accelerator. By default its own.

    Returns:
        The settings, and the note for `Description.noting`.
    """
    mesh = mesh or sharding.make_mesh(replicas=given.replicas, tensor_parallel=given.tensor_parallel)
    kind = "cpu" if memory is None and mesh.devices.flat[0].platform == "cpu" else "other"
    budget, able, stored = hosts.on_leader(lambda: (memory or _memory(mesh), has_bfloat16(), _stored(run)))
    name = (
        "accelerator"
        if memory
        else mesh.devices.flat[0].device_kind + " with bfloat16" * (kind == "cpu" and able)
    )
    free = [name for name in CHOSEN if _is_auto(getattr(given, name))]
    fixed = {"mesh": list(mesh.devices.shape)} | {n: getattr(given, n) for n in CHOSEN if n not in free}
    facts: dict[str, Any] = {
        "devices": f"{mesh.size} x {name}",
        "memory_gb": round(budget / 1e9),
        "given": fixed,
    }

    if stored == {}:
        stored = facts | _values(replace(given, dtype="float32" if kind == "cpu" else "bfloat16"))
    if "dtype" in free:
        kept = stored and stored["devices"] == facts["devices"] and "dtype" not in stored["given"]
        quick = kind == "other" or (able and work.config.embed >= WIDE)
        given = replace(
            given, dtype=stored["dtype"] if stored and kept else "bfloat16" if quick else "float32"
        )
    if stored and facts.items() <= stored.items():
        devices = replace(given, **{name: stored[name] for name in free})
    elif budget:
        devices = _fit(work, given, _Bytes(work, mesh, given.dtype, PAGES[kind]), kind, budget, compiled)
    else:
        devices = given

    values = _values(devices)
    if shown := [_flag(name, values[name]) for name in free if name in _relevant(work)]:
        log.info("Chosen for %s, %d GB to use: %s", facts["devices"], facts["memory_gb"], " ".join(shown))
    return Choice(replace(devices, **values), {NOTE: {"version": VERSION, **facts, **values}})


def _values(devices: Devices) -> dict[str, Any]:
    sizes = {"micro_batch_tokens": int(devices.micro_batch_tokens), "sample_batch": int(devices.sample_batch)}
    return {"dtype": devices.dtype, "remat": bool(devices.remat), **sizes}


class _Bytes:
    """Counts for one device. They lean high."""

    def __init__(self, work: Work, mesh: Mesh, dtype: str, page: int) -> None:
        self.work, self.mesh, self.width = work, mesh, 4 if dtype == "float32" else 2
        self.page = min(page, work.limits.max_response_tokens)
        self.split = sharding.shards(mesh, "mlp")
        self.weights = sum(math.prod(w.shape) for w in jax.tree.leaves(weights.describe(work.config)))
        self.share = self.weights // (mesh.size // mesh.shape["replica"])
        self.is_whole = bool(work.optimiser and not work.optimiser.lora_rank)
        self.resident = self.share * ((12 if self.is_whole else self.width) + 4 * work.copies * self.is_whole)

    def gradient(self, tokens: int, remat: bool) -> int:
        """The sum so far, this pass's own and a narrow copy of the weights; what each layer keeps; and the logits."""
        config = self.work.config
        products = (2 * (config.heads + config.kv_heads) * config.head_dim + 2 * config.mlp) // self.split
        kept = config.layers * self.width * (config.embed if remat else 3 * config.embed + products)
        logits = 3 * 4 * min(tokens, 1024) * config.vocab // self.split
        return self.resident + self.share * (10 * self.is_whole) + tokens * (kept + 16 * products) + logits

    def sampling(self, samples: int) -> int:
        """A gathered copy of the weights, every response at its longest, and the logits."""
        config, limits, size = (
            self.work.config,
            self.work.limits,
            1 if self.work.singles else self.work.group_size,
        )
        token = 2 * self.width * config.layers * config.head_dim * config.kv_heads
        token //= self.split if config.kv_heads % self.split == 0 else 1
        prompt, response = (
            -(-n // self.page) for n in (limits.max_prompt_tokens, limits.max_response_tokens)
        )
        tokens = max(1, samples // size) * (prompt + size * response) * self.page
        logits = 3 * 4 * 2 * samples * config.vocab // self.split
        return self.resident + self.weights * self.width // self.split + int(1.1 * tokens * token) + logits


def _fit(
    work: Work,
    devices: Devices,
    count: _Bytes,
    kind: str,
    budget: int,
    compiled: Callable[[Devices, Mesh], int] | None,
) -> Devices:
    def fits(candidate: Devices) -> bool:
        counted = count.gradient(max(candidate.micro_batch_tokens, _longest(work)), candidate.remat)
        is_close = compiled and 0.7 * budget < counted < 1.3 * budget
        return (compiled(candidate, count.mesh) if compiled and is_close else counted) <= 0.95 * budget

    if _is_auto(devices.sample_batch):
        sizes = range(max(SAMPLES[kind] // work.group_size, 1) * work.group_size, 0, -work.group_size)
        fitting = (size for size in sizes if count.sampling(size) <= 0.9 * budget)
        devices = replace(devices, sample_batch=next(fitting, work.group_size))
    *quicker, smallest = _learners(work, devices, kind, sharding.shards(count.mesh, "batch"))
    return next(filter(fits, quicker), smallest) if work.optimiser else smallest


def _learners(work: Work, devices: Devices, kind: str, shards: int) -> Iterator[Devices]:
    """The quickest first. Recomputing costs a third more, which is more than a short row does."""
    limits, config = work.limits, work.config
    update = work.groups * (limits.max_prompt_tokens + work.group_size * limits.max_response_tokens)
    most = ROW_TOKENS[kind] if config.embed >= WIDE else int(Devices.micro_batch_tokens)
    most = max(min(most, -(-update // shards)), _longest(work))
    rows = sorted({max(most // parts, _longest(work)) for parts in (1, 2, 4)}, reverse=True)
    for remat in (False, True) if _is_auto(devices.remat) else (devices.remat,):
        for tokens in rows if _is_auto(devices.micro_batch_tokens) else [devices.micro_batch_tokens]:
            yield replace(devices, remat=remat, micro_batch_tokens=tokens)


def _longest(work: Work) -> int:
    return work.limits.max_prompt_tokens + work.limits.max_response_tokens


def _stored(run: Path | None) -> dict[str, Any] | None:
    """What a run that has begun was given. One that has no note ran with each `Auto`'s own value."""
    if not (run and (run / folder.MANIFEST).is_file()):
        return None
    return folder.read_manifest(run).get("notes", {}).get(NOTE, {})


def _memory(mesh: Mesh) -> int:
    """What JAX has taken of an accelerator. A CPU's devices share half of the machine's, and leave the rest to Lean."""
    device = mesh.local_devices[0]
    if device.platform == "cpu":
        return within_container(psutil.virtual_memory().total) // (
            2 * jax.local_device_count() * runs_at_once
        )
    return (device.memory_stats() or {}).get("bytes_limit", 0)  # some allocators do not say


def has_bfloat16() -> bool:
    """Whether the CPU has instructions for its products. Without them it is slower than float32."""
    described = Path("/proc/cpuinfo")
    return described.exists() and "avx512_bf16" in described.read_text()


def _is_auto(value: Any) -> bool:
    return isinstance(value, Auto) or value == "auto"


def _relevant(work: Work) -> tuple[str, ...]:
    return CHOSEN[: 3 if work.group_size == 1 else 4] if work.optimiser else ("dtype", "sample_batch")


def _flag(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    return f"--{'' if value else 'no-'}{flag}" if isinstance(value, bool) else f"--{flag} {value}"
