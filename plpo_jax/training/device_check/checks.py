"""The checks. Each runs the product's own code, and yields its errors against the plain form and its rates."""

import copy
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from plpo_jax import hosts
from plpo_jax.learner import packing
from plpo_jax.learner.learner import Learner, Seen
from plpo_jax.learner.packing import Sample
from plpo_jax.learner.steps import Steps
from plpo_jax.models import attention, fused, sharding
from plpo_jax.models.lora import merge
from plpo_jax.models.weights import Params
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.rollout.paged.drafts import Earlier
from plpo_jax.rollout.paged.programs import Programs
from plpo_jax.runs.checkpoints import Checkpoints
from plpo_jax.training.device_check import plain
from plpo_jax.training.device_check.report import Error, Rate
from plpo_jax.training.device_check.rig import LORA_RANK, OPTIMISER, Rig, response_tokens, rounded

Findings = Iterator[Error | Rate]

ATTENTION = 0.02
LOG_PROBS = {"bfloat16": 0.1, "float32": 1e-3}
GRADIENT = {"bfloat16": 0.1, "float32": 1e-3}
GREEDY = 1.0
STANDARD_ERRORS = 5.0
MERGING = 0.1
UPDATE = 0.01
NOT_DONATED = 0.01
UNEVEN = 0.05
"""The tolerances. docs/check-device.md says what each bounds, and what rounding alone gives."""

SHARPER = 1024
"""Logits times this give the likeliest token, from the same compiled programs."""


class Skipped(Exception):
    """The check does not apply here. The message says why."""


def blockwise_attention(rig: Rig) -> Findings:
    """Attention without a kernel, forward and backward, in bfloat16."""
    attend = partial(attention.attend, block=rig.steps().policy.decoder.block)
    yield from _attention(rig, attend, 1, rig.size.row, rig.config.head_dim)


def fused_attention(rig: Rig) -> Findings:
    """The device's kernel, forward and backward: on the usual row, on short ones, and on long ones in pieces."""
    device = rig.one_device.devices.flat[0]
    for rows, length, head_dim in ((1, rig.size.row, rig.config.head_dim), *rig.size.kernel_rows):
        kernel = fused.choose(device, jnp.bfloat16, head_dim)
        if kernel is None:
            raise Skipped("only a TPU, or an NVIDIA GPU from Ampere on, has a fused kernel")
        yield from _attention(rig, partial(fused.attend, kernel, rig.one_device), rows, length, head_dim)


def bfloat16(rig: Rig) -> Findings:
    """The learner as training runs it: packed rows, micro-batches, the kernel and the chunked head."""
    yield from _learning(Learner(rig.steps(), rig.model()), rig.samples, *rig.expected)


def float32(rig: Rig) -> Findings:
    """The same in float32, where rounding hides nothing."""
    yield from _learning(Learner(rig.steps(dtype="float32"), rig.model()), rig.samples, *rig.expected)


def sampler(rig: Rig) -> Findings:
    """Pages, forks, bursts and drafts: greedily, and at the temperature."""
    yield from _sampling(rig, rig.sampler())


def lockstep(rig: Rig) -> Findings:
    """The same for `--lockstep`, whose rate shows whether that flag helps on this device."""
    plain_form = copy.copy(rig.sampler())
    plain_form.lockstep = True
    yield from _sampling(rig, plain_form)


def _sampling(rig: Rig, sampler: JaxSampler) -> Findings:
    yield from _greedy(rig, sampler, rig.model(_sharper(rig.params)).load(rig.one_device), rig.params)
    draw = partial(_sample, rig, sampler, rig.model().load(rig.one_device))
    drawn, (_, seconds) = draw(), _timed(draw)
    scores = plain.score(rig.plain, rig.params, drawn, rig.size.prompt + rig.size.response)
    # Wherever a token is drawn, the mean of its log-prob is minus the entropy.
    bias = np.sum(scores.logp + scores.entropy) / np.sqrt(scores.variance.sum())
    yield Error("bias of drawn tokens, standard errors", abs(float(bias)), STANDARD_ERRORS)
    yield Rate("drawn", response_tokens(drawn) / seconds, "tokens/s")


def lora(rig: Rig) -> Findings:
    """Adapters on a bfloat16 base, in the learner without `remat`, in the sampler, and merged as for vLLM."""
    steps, scale = rig.steps(lora_rank=LORA_RANK, remat=False), OPTIMISER.lora_scale
    merged = plain.merge(rig.params, rig.adapters, scale)
    scores, gradient = plain.gradient(rig.plain, merged, rig.samples, rig.size.row // 2)
    state = steps.start(sharding.place(jax.tree.map(np.array, rig.adapters), steps.state_layout.trained))
    expected = plain.adapter_gradient(gradient, rig.adapters, scale)
    yield from _learning(Learner(steps, rig.model(), state=state), rig.samples, scores, expected)
    sharp = Learner(steps, rig.model(_sharper(rig.params)), state=state)
    yield from _greedy(rig, rig.sampler(), sharp.weights(), merged)
    yield Error("small update lost in merging, share", _lost_in_merging(rig, sharp.base), MERGING)


def donation(rig: Rig) -> Findings:
    """Updates and decoding reuse their inputs' memory, and what they leave is right."""
    steps, decoder = copy.copy(rig.steps()), copy.copy(rig.sampler())
    decoder.programs = copy.copy(decoder.programs)
    sums, updates = _watch(steps, "accumulate"), _watch(steps, "apply")
    decodes = _watch(decoder.programs, "layers")
    learner = Learner(steps, rig.model())
    learner.remember()
    learner.update(rig.samples)
    learner.update(rig.samples)
    _sample(rig, decoder, learner.weights())
    for what, calls, place in (("weights", updates, 0), ("gradients", sums, 0), ("caches", decodes, 1)):
        given = jax.tree.leaves([call[place] for call in calls])
        kept = sum(x.nbytes for x in given if not x.is_deleted()) / sum(x.nbytes for x in given)
        yield Error(f"{what} not donated, share", kept, NOT_DONATED)
    moved = jax.tree.map(np.subtract, _on_host(learner.state.trained), rig.params)
    expected = plain.adam(OPTIMISER, [gradient for _, gradient in updates])
    yield Error("two updates, relative", _relative(moved, expected), UPDATE)
    yield Error("old policy's weights changed", _differing(learner.previous, rig.params), 0)


def sharded(rig: Rig) -> Findings:
    """The learner and the sampler on all the devices, with each axis of the mesh that their number allows."""
    if jax.device_count() == 1:
        raise Skipped("there is only one device")
    last = rig.meshes[-1]
    for mesh in [last] if last.shape["fsdp"] > 1 else rig.meshes:
        name, learner = (
            "mesh " + " x ".join(map(str, mesh.devices.shape)),
            Learner(rig.steps(mesh), rig.model()),
        )
        state, parts = jax.tree.leaves(learner.state), mesh.size // mesh.shape["replica"]
        held = sum(x.addressable_shards[0].data.nbytes for x in state) / sum(x.nbytes for x in state)
        yield Error(f"{name}: memory over an even share", held * parts - 1, UNEVEN)
        yield from _named(name, _learning(learner, rig.samples, *rig.expected))
    sharper = rig.model(_sharper(rig.params)).load(last)
    yield from _named(name, _greedy(rig, rig.sampler(last), sharper, rig.params))


def checkpoint(rig: Rig) -> Findings:
    """Weights and moments are saved from one mesh of all the devices, and restored on the other."""
    if jax.process_count() > 1 and rig.folder is None:
        raise Skipped("several hosts need --folder, on a file system that they share")
    steps, other = rig.steps(rig.meshes[0]), rig.steps(rig.meshes[-1])
    stand_in = rig.model().load(steps.policy.mesh)  # for a gradient, so that the moments are not zero
    state, _ = jax.block_until_ready(steps.apply(Learner(steps, rig.model()).state, stand_in))
    with _scratch(rig.folder) as folder, closing(Checkpoints(folder / "checkpoints", keep=1)) as store:
        _, writing = _timed(partial(store.save, 1, state, {}))
        (restored, _), reading = _timed(partial(store.restore, other))
        yield Error("values changed", _differing(restored, state), 0)
    megabytes = sum(x.nbytes for x in jax.tree.leaves(state)) / 1e6
    yield Rate("written", megabytes / writing, "MB/s")
    yield Rate("read", megabytes / reading, "MB/s")


def long_rows(rig: Rig) -> Findings:
    """The learner on a row that a kernel takes in pieces: a prompt, a long response and a short one."""
    rng, row = np.random.default_rng(3), rig.size.long_row
    prompt, long, short = (
        tuple(rng.integers(rig.plain.vocabulary, size=count).tolist())
        for count in (row // 8, row * 3 // 4, row // 10)
    )
    samples = [Sample(prompt, long, 1.0), Sample(prompt, short, -1.0)]
    expected = plain.gradient(rig.plain, rig.params, samples, row)
    yield from _named(
        f"{row:,} tokens", _learning(Learner(rig.steps(row=row), rig.model()), samples, *expected)
    )


CHECKS: dict[str, Callable[[Rig], Findings]] = {
    "blockwise-attention": blockwise_attention,
    "fused-attention": fused_attention,
    "bfloat16": bfloat16,
    "float32": float32,
    "sampler": sampler,
    "lockstep": lockstep,
    "lora": lora,
    "sharding": sharded,
    "checkpoint": checkpoint,
    "donation": donation,
    "long-rows": long_rows,
}


def _attention(rig: Rig, attend: Callable[..., jax.Array], rows: int, length: int, head_dim: int) -> Findings:
    rng, until = np.random.default_rng(4), _trees(rig, rows, length)
    keys = (rows, length, rig.config.kv_heads, head_dim)
    queries = (*keys[:3], rig.config.heads // rig.config.kv_heads, head_dim)
    q, k, v, d_out = (rounded(rng.standard_normal(x, np.float32)) for x in (queries, keys, keys, queries))
    narrow = jax.device_put([x.astype(jnp.bfloat16) for x in (2 * q, k, v, d_out)])

    def both(attend: Callable[..., jax.Array], until: jax.Array, q: Any, k: Any, v: Any, d_out: Any) -> Any:
        out, backward = jax.vjp(lambda *inputs: attend(*inputs, until), q, k, v)
        return out, backward(d_out)

    run = partial(jax.jit(partial(both, attend)), jax.device_put(until), *narrow)
    actual, expected = run(), jax.jit(partial(both, jax.vmap(plain.attend)))(until, 2 * q, k, v, d_out)
    name = f"{rows} x {length:,} tokens, heads of {head_dim}"
    yield Error(f"{name}: output, relative", _relative(actual[0], expected[0]), ATTENTION)
    yield Error(f"{name}: gradient, relative", _relative(actual[1], expected[1]), ATTENTION)
    yield Rate(name, rows * length / min(_timed(run)[1] for _ in range(3)), "tokens/s")


def _trees(rig: Rig, rows: int, length: int) -> np.ndarray:
    """`until` for rows that the product has packed with groups of three, and padded."""
    rng = np.random.default_rng(5)
    prompts = [rig.tokens(rng, length // 8) for _ in range(2 * rows)]
    samples = [Sample(prompt, rig.tokens(rng, length // 8)) for prompt in prompts for _ in range(3)]
    _, batch = next(packing.pack(samples, packing.Shape(rows, length, len(samples), length)))
    return batch.rows.until


def _learning(
    learner: Learner, samples: Sequence[Sample], scores: plain.Scores, expected: Params
) -> Findings:
    seen: Seen = {}
    dtype = jnp.dtype(learner.steps.policy.decoder.dtype).name
    gradient = _on_host(learner.gradient(samples, seen)[0])
    logp = np.concatenate([seen[sample.text].logp for sample in samples])
    yield Error("log-probs, mean nats", float(np.abs(logp - scores.logp).mean()), LOG_PROBS[dtype])
    yield Error("gradient, relative", _relative(gradient, expected), GRADIENT[dtype])
    _, seconds = _timed(partial(learner.gradient, samples))
    yield Rate("trained on", response_tokens(samples) / seconds, "tokens/s")


def _greedy(rig: Rig, sampler: JaxSampler, sharper: Params, params: Params) -> Findings:
    """Where two tokens nearly tie, rounding may choose either. So the error is how far behind the chosen one is.

    The second time it drafts from the first time's responses.
    """
    drawn, sampler = _sample(rig, sampler, sharper), copy.copy(sampler)
    sampler.earlier = Earlier()
    for one in drawn:
        sampler.earlier.add(one.prompt, [*sampler.earlier.of(one.prompt), one.response])
    drawn = list({one.text: one for one in drawn + _sample(rig, sampler, sharper)}.values())
    scores = plain.score(rig.plain, params, drawn, rig.size.prompt + rig.size.response)
    yield Error("greedy tokens, most nats behind", float(np.max(scores.best - scores.logp)), GREEDY)


def _sample(rig: Rig, sampler: JaxSampler, params: Params) -> list[Sample]:
    """One response in four runs to the limit, so the others leave room."""
    rng, members, limit = np.random.default_rng(6), range(rig.size.group), rig.size.response
    prompts = [rig.tokens(rng, rig.size.prompt) for _ in members]
    budgets = [[limit // 2 if (i + j) % 4 else limit for j in members] for i in members]
    groups = {one.prompt: one.responses for one in sampler.sample(params, prompts, members, budgets)}
    if (lengths := [list(map(len, groups[i])) for i in members]) != budgets:
        raise AssertionError(f"the responses have {lengths} tokens, and should have {budgets}")
    return [Sample(prompts[i], response) for i in members for response in groups[i]]


def _lost_in_merging(rig: Rig, base: Any) -> float:
    """Of an update too small for bfloat16, as it is early in a run: the merged change's projection on it, from 1."""
    adapter, scale = rig.adapters["layers"]["gate"], 0.01
    update = scale * adapter["b"] @ adapter["a"]
    merged = _on_host(merge(base, {"layers": {"gate": adapter}}, scale)["layers"]["gate"])
    change = merged.astype(np.float32) - rig.params["layers"]["gate"]
    return abs(1 - float(np.sum(change * update) / np.sum(update**2)))


def _sharper(params: Params) -> Params:
    return params | {"final_norm": SHARPER * params["final_norm"]}


def _watch(owner: Steps | Programs, name: str) -> list[tuple[Any, ...]]:
    """The arguments of each later call of that program."""
    program, calls = getattr(owner, name), []

    def watched(*arguments: Any) -> Any:
        calls.append(arguments)
        return program(*arguments)

    setattr(owner, name, watched)
    return calls


@contextmanager
def _scratch(within: Path | None) -> Iterator[Path]:
    folder = Path(hosts.on_leader(partial(tempfile.mkdtemp, prefix="plpo-check-", dir=within)))
    try:
        yield folder
    finally:
        if hosts.is_leader():
            shutil.rmtree(folder, ignore_errors=True)


def _named(name: str, findings: Findings) -> Findings:
    return (finding._replace(what=f"{name}: {finding.what}") for finding in findings)


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return jax.block_until_ready(work()), time.perf_counter() - start


def _on_host(tree: Any) -> Any:
    def fetch(x: Any) -> np.ndarray:
        here = getattr(x, "is_fully_addressable", True)
        return np.asarray(x if here else multihost_utils.process_allgather(x, tiled=True))

    return jax.tree.map(fetch, tree)


def _relative(actual: Any, expected: Any) -> float:
    """The norm of an array's error over the norm of its expected value, for the worst array of a tree."""
    errors = jax.tree.map(
        lambda a, b: np.linalg.norm(a.astype(np.float32) - b) / np.linalg.norm(b),
        *_on_host((actual, expected)),
    )
    return float(np.max(jax.tree.leaves(errors)))  # a NaN anywhere gives NaN


def _differing(actual: Any, expected: Any) -> int:
    counts = jax.tree.map(lambda a, b: np.count_nonzero(_on_host(a) != _on_host(b)), actual, expected)
    return int(sum(jax.tree.leaves(counts)))
