"""How Lean is run and what it may spend."""

from dataclasses import dataclass, field
from pathlib import Path

from lean_bridge.errors import BadInput
from lean_bridge.project import is_project

_PLACEMENT = {"placement": True}


@dataclass(frozen=True, kw_only=True)
class LeanSettings:
    lean_project: Path | None = field(default=None, metadata=_PLACEMENT)
    """A built Lake project, such as one that requires Mathlib. Its toolchain and libraries are used."""
    lean_repl: Path | None = field(default=None, metadata=_PLACEMENT)
    """Your build of the community REPL, for a Lean that is too old for this project's worker."""
    lean_workers: int | None = field(default=None, metadata=_PLACEMENT)
    """How many Lean processes to run. By default, as many as the cores and the memory allow."""
    lean_memory_gb: float = field(default=4.0, metadata=_PLACEMENT)
    """The memory that one Lean process may use, apart from the library files that all of them share."""
    import_seconds: float = field(default=600.0, metadata=_PLACEMENT)
    """The time allowed for loading a header's imports, and again for its definitions and the statement."""
    proof_seconds: float = 180.0
    """The time allowed for verifying one proof, or for repairing one."""
    step_seconds: float = 120.0
    """The time allowed for one step of a repair."""
    heartbeats: int = 400_000
    """Lean's deterministic limit on one declaration. A header or a proof can lower it but not raise it."""
    allow_native: bool = False
    """Accept `native_decide` and its like, which trust Lean's compiler as well as its kernel."""
    tactics: tuple[str, ...] | None = None
    """The automation that repair tries. By default, those of ProofAug's, `grind` and `aesop` that the header has."""

    def __post_init__(self) -> None:
        limits = ("lean_workers", "lean_memory_gb", "import_seconds", "proof_seconds", "step_seconds")
        for name in (*limits, "heartbeats"):
            value = getattr(self, name)
            if value is not None and not 0 < value < float("inf"):
                raise BadInput(f"--{name.replace('_', '-')} must be a positive number, not {value}.")
        if self.tactics is not None and {len(t.strip().splitlines()) for t in self.tactics} != {1}:
            raise BadInput("--tactics needs one or more tactics, each on one line.")
        project = self.lean_project
        if project and not is_project(project):
            raise BadInput(f"--lean-project: {project} has no lakefile.toml or lakefile.lean.")
        if self.lean_repl and not self.lean_repl.exists():
            raise BadInput(f"--lean-repl: {self.lean_repl} does not exist.")
