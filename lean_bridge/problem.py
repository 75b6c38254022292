"""A theorem to prove."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    id: str
    header: str
    """Trusted Lean text before the theorem: imports, options, definitions. Empty, or ends with a newline."""
    statement: str
    """The trusted theorem, up to and including its final `:= by`."""
    informal: str = ""
    """The problem in words, if known."""
    proof: str = ""
    """A reference proof, if known: Lean code that follows the header and holds the whole theorem."""
    split: str = ""
    reasoning: str = ""
    """How the reference proof is found, in words."""
    flawed_proof: str = ""
    """A wrong attempt to learn from, as Lean code that holds the whole theorem."""
