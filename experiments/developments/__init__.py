"""Measurements on real Lean developments, for docs/developments.md and docs/prove.md."""
