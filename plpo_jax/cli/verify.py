from dataclasses import asdict, dataclass

from plpo_jax.cli.attempts import AttemptFile


@dataclass(frozen=True, kw_only=True)
class Options(AttemptFile):
    """Print {id, proved, reason, messages} for each row, in order. The status is 0 whatever the verdicts."""


def run(options: Options) -> None:
    options.print_each("Verifying", lambda pool, problem, response: asdict(pool.verify(problem, response)))
