"""Running the toolchain's own programs, as a user would."""

from pathlib import Path

from lean_bridge import toolchain
from lean_bridge.process import Command, run
from lean_bridge.reading import read_problems

GARDEN = Path(__file__).parent / "lean_bridge" / "data" / "garden"


def tool(name, *arguments, cwd=None):
    root = toolchain.setup().root
    return run(Command([root / "bin" / name, *arguments], toolchain.environment(root), cwd))


def built(folder):
    (folder / "lean-toolchain").write_text(f"leanprover/lean4:v{toolchain.setup().version}\n")
    result = tool("lake", "build", cwd=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    return folder


def by_name(folder):
    """The problems that `plpo extract` wrote there."""
    files = [file for file in (folder / "train.jsonl", folder / "heldout.jsonl") if file.stat().st_size]
    return {problem.place.name: problem for file in files for problem in read_problems(file)}
