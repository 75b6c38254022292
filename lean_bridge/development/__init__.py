"""Lean developments: their files open in Lean, and their theorems as problems."""
