"""From samples to new weights: packing, log-probs and the sharded update."""
