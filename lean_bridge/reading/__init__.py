"""Problems and attempts, from files and data sets."""

from lean_bridge.reading.attempts import given_id, read_attempts
from lean_bridge.reading.problems import read_problems, write_problems

__all__ = ["given_id", "read_attempts", "read_problems", "write_problems"]
