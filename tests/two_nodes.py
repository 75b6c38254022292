"""A Ray cluster of two nodes on loopback, with one CPU each. It prints its address, and ends with its input."""

import os
import sys

from ray.cluster_utils import Cluster

from plpo_jax.cluster.head import OBJECT_STORE_BYTES

if __name__ == "__main__":
    cluster = Cluster()
    try:
        sizes = {"num_cpus": 1, "memory": 5 << 30, "object_store_memory": OBJECT_STORE_BYTES}
        cluster.add_node(include_dashboard=False, **sizes)
        second = cluster.add_node(**sizes).all_processes["raylet"][0].process
        os.write(1, f"{cluster.address} {second.pid}\n".encode())
        os.dup2(2, 1)
        sys.stdin.read()
    finally:
        cluster.shutdown()
