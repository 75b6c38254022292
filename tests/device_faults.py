"""Runs the device check as on a machine with few packages, and then each check with a fault in the product.

It prints one JSON object of reports. One process does it all, so that each program is compiled once, and
most faults are put in what a program is given, which compiles nothing.
"""
# ruff: noqa: E402

import json
import sys
from contextlib import redirect_stdout
from functools import cache, partial
from io import StringIO
from unittest import mock

ABSENT = ["tyro", "jraph", "ray", "tensorboardX", "rattler", "lean_bridge", "vampire_bridge", "gnn"]
sys.modules.update(dict.fromkeys(ABSENT))

import jax
import jax.numpy as jnp
import numpy as np

from plpo_jax import losses
from plpo_jax.learner import packing
from plpo_jax.models import attention, fused, lora
from plpo_jax.runs.store import Store
from plpo_jax.training import device_check

device_check.Rig = cache(device_check.Rig)


def around(owner, name, change):
    """Replaces a function by `change(the function, its arguments)`."""
    real = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args, **options: change(partial(real, **options), *args))


def in_rows(**changes):
    def pack(real, *args):
        for order, batch in real(*args):
            changed = {name: change(getattr(batch.rows, name)) for name, change in changes.items()}
            yield order, batch._replace(rows=batch.rows._replace(**changed))

    return around(packing, "pack", pack)


def kernel(function):
    return mock.patch.object(fused, "choose", lambda *_: function)


def refused(*_):
    raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 99 bytes")


def copied(tree):
    return jax.tree.map(lambda x: jax.device_put(np.array(x), x.sharding), tree)


def narrowed(tree):
    return jax.tree.map(lambda x: jax.device_put(np.array(x, jnp.bfloat16).astype(x.dtype), x.sharding), tree)


def swap_caches(real, progress, size):
    kept = real(progress, size)
    caches = jax.tree.map(lambda x: jax.device_put(np.roll(x, 1, 1), x.sharding), kept.rows.caches)
    return kept._replace(rows=kept.rows._replace(caches=caches))


def swap_pages(real, *args):
    x, pools = real(*args)
    return x, jax.tree.map(lambda held: jax.device_put(np.roll(held, 1, 2), held.sharding), pools)


def cooler(real, params, *rest):
    return real(params | {"final_norm": 1.5 * params["final_norm"]}, *rest)


def narrow_update(real, state, gradient):
    state, norm = real(state, gradient)
    return state._replace(trained=narrowed(state.trained)), norm


def without_update(real, base, adapters, scale):
    return real(base, adapters, 0.0)


def faults(rig):
    """name -> (the check, the fault)"""
    xla, sampler, steps = partial(fused.cudnn, implementation="xla"), rig.sampler(), rig.steps()
    return {
        "a right kernel": ("fused-attention", kernel(xla)),
        "no gradient for the keys": (
            "blockwise-attention",
            around(attention, "attend", lambda real, q, k, *rest: real(q, jax.lax.stop_gradient(k), *rest)),
        ),
        "samples see each other": ("bfloat16", in_rows(until=lambda x: np.full_like(x, x.shape[1]))),
        "a denominator 1% off": ("float32", around(losses, "denominator", lambda f, *a: 1.01 * f(*a))),
        "retiring swaps caches": ("lockstep", around(sampler, "retire", swap_caches)),
        "pages move": ("sampler", around(sampler.programs, "layers", swap_pages)),
        "another temperature": ("sampler", around(sampler, "sample", cooler)),
        "the update is lost": ("lora", around(lora, "attach", without_update)),
        "a device's row is lost": (
            "sharding",
            in_rows(tokens=lambda x: x * (np.arange(len(x)) != 1)[:, None].astype(x.dtype)),
        ),
        "restored in bfloat16": (
            "checkpoint",
            around(Store, "read", lambda real, *args: narrowed(real(*args))),
        ),
        "the state is copied": ("donation", around(steps, "apply", lambda real, x, g: real(copied(x), g))),
        "bfloat16 master weights": ("donation", around(steps, "apply", narrow_update)),
        "positions in bfloat16": (
            "long-rows",
            in_rows(positions=lambda x: x.astype(jnp.bfloat16).astype(x.dtype)),
        ),
        "a kernel that is only causal": (
            "fused-attention",
            kernel(lambda q, k, v, mask: xla(q, k, v, mask | True)),
        ),
        "a kernel that raises": (["fused-attention", "checkpoint"], kernel(refused)),
    }


def main():
    with redirect_stdout(StringIO()) as printed:
        reports = {"sound": device_check.check_device()}
    assert not printed.getvalue()
    for name, (only, fault) in faults(device_check.Rig(device_check.SIZES["small"], None)).items():
        with fault:
            reports[name] = device_check.check_device(only=only)
    print(json.dumps({name: json.loads(one.to_json()) | {"text": str(one)} for name, one in reports.items()}))


if __name__ == "__main__":
    main()
