"""Ray: a cluster, and actors that are replaced when they are lost. Nothing here imports JAX."""
