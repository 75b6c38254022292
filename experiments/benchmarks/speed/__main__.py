"""`python -m experiments.benchmarks.speed`, which `make bench` runs."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from plpo_base import require
from plpo_jax.cli import main as cli

Contest = Literal[
    "sweep",
    "iteration",
    "real-iteration",
    "defaults",
    "update",
    "sampling",
    "real-sampling",
    "traffic",
    "memory",
    "lean",
    "real-lean",
    "lemmas",
]


@dataclass(frozen=True, kw_only=True)
class Options:
    """Time this project beside its peers, print the ratios, and write them to bench.json."""

    only: tuple[Contest, ...] = get_args(Contest)
    """The contests to run."""
    gpu: bool = False
    """Run the update and sampling at the paper's sizes, on Qwen2.5-1.5B's shape with random weights."""
    rounds: int = 2
    """Times that the contenders take turns, each in a new process."""
    repeats: int = 2
    """Timed runs in a process, after one that warms up. The peers' iterations, which are long, have one."""
    repl: Path | None = None
    """The binary of the community Lean REPL, built with the same Lean. Without it, that row is left out."""
    mptp: Path | None = None
    """MPTP2078, as docs/premises.md lays it out. Without it, the premise network's row is left out."""
    json: Path = Path("bench.json")
    """The rows of other contests stay in it."""
    out: Path = Path("runs/bench")
    """For each contender's log, and the peers' swept settings."""
    text: Path = Path("runs/bench-text")
    """For the real text's theorems and fine-tuned model, which are made once."""
    environments: Path = Path()
    """The folder that holds the peers' .venv-torch, .venv-tunix and .venv-vllm."""


def run(options: Options) -> None:
    """Runs each contest, writes the ratios so far after each, and prints the tables."""
    from experiments.benchmarks.speed.contests import Contests
    from experiments.benchmarks.speed.referee import Referee
    from plpo_jax.tables import markdown

    chosen = [name for name in options.only if not options.gpu or name in ("update", "sampling", "traffic")]
    require(chosen, "name a contest that this mode has")
    require(min(options.repeats, options.rounds) > 0, "--rounds and --repeats must be at least 1")
    require(not options.repl or options.repl.is_file(), f"--repl: there is no file {options.repl}")
    require(not options.mptp or options.mptp.is_dir(), f"--mptp: there is no folder {options.mptp}")
    options.out.mkdir(parents=True, exist_ok=True)
    referee = Referee(options.out, options.environments, options.rounds)
    contests = Contests(referee, options.repeats, options.gpu, options.repl, options.mptp, options.text)
    rows = {row["name"]: row for row in json.loads(options.json.read_text())} if options.json.exists() else {}
    lines = []
    for one in (ratio for name in chosen for ratio in getattr(contests, name.replace("-", "_"))()):
        figures = {"ratio": one.ratio, "low": min(one.ratios), "high": max(one.ratios), "target": one.target}
        rows[one.name] = {
            "name": one.name,
            **{k: round(v, 3) for k, v in figures.items()},
            "detail": one.detail,
        }
        options.json.write_text(json.dumps(list(rows.values()), indent=2) + "\n")
        ratio, low, high, target = (f"{value:.2f}" for value in figures.values())
        lines.append(
            (
                one.name,
                ratio,
                f"{low} to {high}",
                target,
                "yes" if one.ratio >= one.target else "**no**",
                one.detail,
            )
        )

    print(markdown(("Work", "Ratio", "Range", "Target", "Met", "Measured"), lines))
    costs = [
        (*names, result.settings, f"{result.peak_gb:.1f}", f"{result.compile_seconds:.0f}")
        for names, result in referee.results.items()
        if result.seconds
    ]
    print(markdown(("Work", "Contender", "Version, precision", "Peak GB", "Compiling, s"), costs), end="")


if __name__ == "__main__":
    sys.exit(cli.run(Options, run, "python -m experiments.benchmarks.speed", sys.argv[1:]))
