"""How Lean is run and what it may spend."""

from dataclasses import dataclass, field
from pathlib import Path

from lean_bridge.project import is_project
from plpo_base import BadInput

_PLACEMENT = {"placement": True}


@dataclass(frozen=True, kw_only=True)
class LeanSettings:
    """Which Lean judges proofs, what it may spend, and what it admits. Each field is also a command's flag."""

    lean_project: Path | None = field(default=None, metadata=_PLACEMENT)
    """A built Lake project, such as one that requires Mathlib. Its toolchain and libraries are used."""
    lean_repl: Path | None = field(default=None, metadata=_PLACEMENT)
    """A build of the community REPL, to use in place of this project's worker. By default, the project's own REPL
    is used only if the worker does not build with its Lean."""
    lean_workers: int | None = field(default=None, metadata=_PLACEMENT)
    """How many Lean processes to run. By default, as many as the cores and the memory allow."""
    lean_memory_gb: float = field(default=4.0, metadata=_PLACEMENT)
    """The memory that one Lean process may use, apart from the library files that all of them share."""
    lean_cache: int = field(default=4096, metadata=_PLACEMENT)
    """How many verdicts a pool remembers, so that Lean need not judge the same proof again."""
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
    auto_implicit: bool = False
    """Let Lean bind a statement's unknown names as variables. Without this, they make it a bad problem."""
    allow_header_axioms: bool = False
    """Let a proof use the axioms that its problem's header declares. A response can still declare none."""
    fill_definitions: bool = False
    """Let a response supply the definitions that the header leaves as `sorry`, such as a problem's answer."""
    tactics: tuple[str, ...] | None = None
    """The automation that repair tries. By default, those of ProofAug's, `grind` and `aesop` that the header has."""

    def __post_init__(self) -> None:
        for name in ("lean_project", "lean_repl"):
            if isinstance(path := getattr(self, name), str):
                object.__setattr__(self, name, Path(path))
        limits = ("lean_workers", "lean_memory_gb", "import_seconds", "proof_seconds", "step_seconds")
        for name in (*limits, "lean_cache", "heartbeats"):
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
