"""Several hosts run the same program. The first one, the leader, talks to the task and writes the files."""

import os
import pickle
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

T = TypeVar("T")


def join() -> None:
    """Slurm, Open MPI and TPU slices are detected. Elsewhere the three JAX_ variables say who is who."""
    # Only the leader would write to it, and hosts must compile in step.
    jax.config.update("jax_enable_compilation_cache", False)
    count, rank = os.environ.get("JAX_NUM_PROCESSES"), os.environ.get("JAX_PROCESS_ID")
    address = os.environ.get("JAX_COORDINATOR_ADDRESS")
    jax.distributed.initialize(
        address,
        num_processes=int(count) if count else None,
        process_id=int(rank) if rank else None,
        coordinator_bind_address=address,  # JAX's default is every interface
    )


def is_leader() -> bool:
    return jax.process_index() == 0


def on_any(flag: bool) -> bool:
    return bool(np.any(multihost_utils.process_allgather(np.array(flag))))


def on_leader(work: Callable[[], T]) -> T:
    """Runs `work` on the leader, and gives every host its result or raises its error on all of them."""
    if jax.process_count() == 1:
        return work()
    message = b""
    if is_leader():
        try:
            message = pickle.dumps((work(), None))
        except Exception as error:
            message = pickle.dumps((None, error))
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    # Padding to a power of two bounds the number of compiled shapes.
    padded = np.frombuffer(message.ljust(1 << size.bit_length(), b"\0"), np.uint8)
    result, failure = pickle.loads(np.asarray(multihost_utils.broadcast_one_to_all(padded), np.uint8).data)
    if failure is not None:
        raise failure
    return result
