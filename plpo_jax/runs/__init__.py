"""A run's folder: settings, metrics, rollouts and checkpoints."""
