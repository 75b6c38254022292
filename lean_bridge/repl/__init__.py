"""The second back end: a user's build of the community REPL, for versions of Lean that the worker lacks."""

from lean_bridge.repl.client import Repl

__all__ = ["Repl"]
