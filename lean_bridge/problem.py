"""A theorem to prove."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

CORE = "core"
"""The name of the toolchain's own `Init` and `Std` as a source."""


@dataclass(frozen=True)
class Place:
    """A theorem in a file. A proof of it is judged in Lean's state there."""

    source: str
    """`core`, or the folder name of the Lake project that `--lean-project` has to locate."""
    file: str
    """Relative to the source's root."""
    digest: str
    """Of the file's text when the theorem was extracted."""
    name: str
    """The theorem's, in full."""
    line: int
    """Where the theorem starts, from 1."""


@dataclass(frozen=True)
class Problem:
    """A trusted statement, the Lean text that it needs, and whatever else is known about it."""

    id: str
    """Names it in results. It need not be unique."""
    header: str
    """Trusted Lean text before the theorem: imports, options, definitions. Empty, or ends with a newline."""
    statement: str
    """The trusted theorem, up to and including its final `:= by`. At a place, up to the end of its type."""
    informal: str = ""
    """The problem in words, if known."""
    proof: str = ""
    """A reference proof, if known: Lean code that follows the header and holds the whole theorem."""
    split: str = ""
    """The part of its data set that it belongs to, such as `test`."""
    reasoning: str = ""
    """How the reference proof is found, in words."""
    flawed_proof: str = ""
    """A wrong attempt to learn from, as Lean code that holds the whole theorem."""
    place: Place | None = None
    """Where it stands in a development. Lean sees the file up to there. The header is empty, or has more imports."""
    background: tuple[str, ...] = ()
    """What a prompt may show of that place, the most useful first. Lean never sees it."""

    @property
    def home(self) -> str | None:
        """What a worker must have open in order to judge it. Problems that share one belong together."""
        place = self.place
        return f"{place.source}/{place.file}@{place.digest}{self.header}" if place else None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Problem":
        """The inverse of `dataclasses.asdict`, also after a trip through JSON.

        Args:
            values: The fields by name. `place` is itself such a mapping, or None.

        Returns:
            The problem.
        """
        place, background = values.get("place"), tuple(values.get("background", ()))
        return cls(**{**values, "place": place and Place(**place), "background": background})
