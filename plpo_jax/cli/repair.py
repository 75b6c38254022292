from dataclasses import asdict, dataclass

from plpo_jax.cli.attempts import AttemptFile


@dataclass(frozen=True, kw_only=True)
class Options(AttemptFile):
    """Print {id, repaired, proof, depth_before, depth_after, response, tactics, reason, messages} for each row."""

    seed: int = 0
    """Shuffles the order in which the tactics are tried."""


def run(options: Options) -> None:
    options.print_each(
        "Repairing", lambda pool, problem, response: asdict(pool.repair(problem, response, options.seed))
    )
