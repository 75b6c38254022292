"""A check runs a few times on tiny arrays, so nearly all of its cost is compilation."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

_LESS_OPTIMISATION = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
}


def quick_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, with those of XLA's switches for a short compilation that this version knows."""
    options = {name: value for name, value in _LESS_OPTIMISATION.items() if _is_known(name)}
    return jax.jit(function, compiler_options=options)


@cache
def _is_known(name: str) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options={name: _LESS_OPTIMISATION[name]})()
    except jax.errors.JaxRuntimeError:
        return False
    return True
