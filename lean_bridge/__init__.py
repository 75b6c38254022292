"""Lean 4 as a judge: problems, verdicts and proof repair."""
