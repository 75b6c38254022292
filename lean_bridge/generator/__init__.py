"""Seeded problems in core Lean, each with a reference proof."""

from lean_bridge.generator.lessons import explain, mistakes
from lean_bridge.generator.stream import family_of, generate, level_of

__all__ = ["explain", "family_of", "generate", "level_of", "mistakes"]
