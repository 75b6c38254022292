"""Running in a user's Lake project."""

import re
import shutil
from pathlib import Path

from lean_bridge import toolchain
from lean_bridge.errors import BadInput
from lean_bridge.process import Command, run

_FROM_LAKE = ("LEAN_SYSROOT", "LEAN_PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def environment(project: Path) -> dict[str, str]:
    """The variables under which Lean finds the project's toolchain and libraries."""
    # With elan, the `lake` on PATH picks the toolchain that the project pins.
    if lake := shutil.which("lake"):
        result = run(Command([lake, "env"], cwd=project))
    else:
        root = toolchain.installed_lean()
        result = run(Command([root / "bin" / "lake", "env"], toolchain.environment(root), project))
    printed = dict(line.split("=", 1) for line in result.stdout.splitlines() if "=" in line)
    if result.returncode != 0 or not printed.get("LEAN_SYSROOT"):
        raise BadInput(f"`lake env` fails in {project}:\n{result.stderr.strip()[-1000:]}")
    root = Path(printed["LEAN_SYSROOT"])
    _require_pinned_version(project, root)
    return toolchain.environment(root) | {name: printed[name] for name in _FROM_LAKE if printed.get(name)}


def _require_pinned_version(project: Path, root: Path) -> None:
    pin = project / "lean-toolchain"
    pinned = re.search(r"\d+\.\d+\.\d+", pin.read_text(encoding="utf-8")) if pin.is_file() else None
    found = toolchain.version_of(root / "bin" / "lean") or "of an unknown version"
    if pinned and pinned[0] != found.partition("-")[0]:
        raise BadInput(
            f"{project} pins Lean {pinned[0]}, but the Lean here is {found}. "
            "Install elan, or put that version's `lake` on PATH."
        )
