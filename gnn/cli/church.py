from dataclasses import dataclass
from pathlib import Path

from plpo_jax.errors import require
from vampire_bridge import church


@dataclass(frozen=True, kw_only=True)
class Options:
    """Write first-order problems that ask for each Church numeral, and print their paths."""

    out: Path
    """A folder."""
    numerals: tuple[int, ...] = (2,)
    basis: church.Basis = "skibc"
    """The combinators. bw makes a far smaller search, which E needs."""


def run(options: Options) -> None:
    print(*execute(options), sep="\n")


def execute(options: Options) -> list[Path]:
    require(
        options.numerals and all(2 <= n <= church.MAX_NUMERAL for n in options.numerals),
        f"--numerals needs one or more numbers from 2 to {church.MAX_NUMERAL}",
    )
    files = {
        options.out / f"{name}.p": text
        for n in options.numerals
        for name, text in church.problems(n, options.basis).items()
    }
    for path, text in files.items():
        require(
            not path.exists() or path.read_bytes() == text.encode(), f"{path} exists; choose another --out"
        )
    options.out.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        path.write_bytes(text.encode())
    return list(files)
