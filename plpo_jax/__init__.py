"""Policy optimisation for language models."""
