"""The three comparisons, one after another."""

import sys

from experiments.claims import plpo, proofaug, t_rl
from experiments.claims.protocol import Options
from plpo_jax.cli import main as cli
from plpo_jax.proving import pools


def run(options: Options) -> None:
    """With `--parallel 0`, all their runs share one Lean."""
    with pools.shared():
        for script in (plpo, proofaug, t_rl):
            script.COMPARISON.run(options)


if __name__ == "__main__":
    sys.exit(cli.run(Options, run, "python -m experiments.claims", sys.argv[1:]))
