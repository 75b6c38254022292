"""Theorem proving in Lean as a task."""
