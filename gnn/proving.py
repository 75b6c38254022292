"""Proving problems, deriving one, and writing those that ask for a Church numeral."""

import math
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any, Unpack

import tyro

from gnn.evaluation.results import Ledger
from gnn.inputs import PREMISES, Playing, Sources, find, listed, read_experiment
from gnn.keywords import ChurchKeywords, DeriveKeywords, ProveKeywords, Ranker
from plpo_base import BadInput, require, written_whole
from plpo_jax import flags
from plpo_jax.runs import folder, jobs
from plpo_jax.runs.records import Row
from vampire_bridge import church as numerals
from vampire_bridge import portfolio
from vampire_bridge.church import MAX_NUMERAL, Basis, Encoding
from vampire_bridge.clauses import ClauseSet
from vampire_bridge.errors import ProverFailure, Unsupported, working_on
from vampire_bridge.portfolio import Answer, Lemma
from vampire_bridge.problems import Reader, Theory, problem_name, read_problem
from vampire_bridge.rules import Rules
from vampire_bridge.settings import MAX_SECONDS, Portfolio, require_at_most, require_positive
from vampire_bridge.slices import RESERVE, Attempt, Slice, Slicer

LEMMA_SHARE = 0.1
LEAST_FOR_LEMMAS = 0.5
"""With less than about this many seconds for each, fewer members are derived."""
MALFORMED, UNSUPPORTED, CRASHED = "InputError", "Inappropriate", "Error"
"""The SZS statuses of a problem of a batch that could not be attempted."""


def prove(problem: str | Path, **settings: Unpack[ProveKeywords]) -> Answer:
    """Proves one problem, as `plpo lemmas prove` does.

    Args:
        problem: A TPTP file.
        **settings: The command's flags, such as `premises="runs/premises"`, `policy="runs/policy"` or `seconds=60`.
            With neither premises nor lemmas, it is the prover's own schedule.

    Returns:
        The SZS status, the proof, and the premises or the lemmas. Its `szs()` is the text that the command prints.

    Raises:
        BadInput: If the problem or a setting is wrong.
        ProverFailure: If the prover keeps crashing.
    """
    return prove_with(flags.build(ProveOptions, {"problem": problem, **settings}))


def prove_all(problems: Sources, **settings: Unpack[ProveKeywords]) -> list[Answer]:
    """Proves many problems side by side, as `plpo lemmas prove` does. With `out=`, the same call resumes.

    Args:
        problems: A TPTP file or a folder of them, or several of either.
        **settings: The command's flags, as for `prove`.

    Returns:
        An answer for each problem, in order. Among several, one that is malformed has the status `InputError`, one
        that is unsupported `Inappropriate`, and one that crashes the prover `Error`, each with its cause as `note`.

    Raises:
        BadInput: If a setting is wrong, a file is missing, or `out` holds another experiment.
    """
    return list(answers(flags.build(ProveOptions, {"problem": listed(problems), **settings})))


def derive(problem: str | Path, **settings: Unpack[DeriveKeywords]) -> ClauseSet:
    """Lets a policy select clauses for a problem, as `plpo lemmas derive` does.

    Args:
        problem: A TPTP file, in CNF or FOF.
        **settings: The command's flags, such as `policy="runs/policy"` or `steps=10`.

    Returns:
        The derived problem. Its `tptp()` is the text that the command prints, for any prover to read.

    Raises:
        BadInput: If the problem or a setting is wrong.
    """
    return derive_with(flags.build(DeriveOptions, {"problem": problem, **settings}))


def church(*, out: str | Path, **settings: Unpack[ChurchKeywords]) -> list[Path]:
    """Writes seven first-order problems that ask for each Church numeral, as `plpo lemmas church` does.

    Args:
        out: A folder.
        **settings: The command's flags, such as `numerals=[2, 3]` or `basis="bw"`.

    Returns:
        The problems' files.

    Raises:
        BadInput: If a numeral is out of range, or one of the files is there with another text.
    """
    return church_with(flags.build(ChurchOptions, {"out": out, **settings}))


@dataclass(frozen=True, kw_only=True)
class ProveOptions(Playing):
    """The options of `prove` and `prove_all`, and of `plpo lemmas prove`."""

    problem: tyro.conf.Positional[tuple[Path, ...]]
    """TPTP files, or folders of them."""
    seconds: float = 60.0
    """CPU time on one core for each problem: reading, ranking and proving."""
    premises: Path | None = None
    """A run of `plpo lemmas premises`. Its slices go first, and its prover becomes the default."""
    ranker: Ranker = "portfolio"
    """Whose slices to take from that run. portfolio mixes those of all its rankers."""
    lemma_share: float | None = None
    """The share of the time for slices with lemmas. By default 0.1 with --policy, --members, --steps or --seed."""
    proof: bool = False
    """Print each proof. It is on by default if a single file is named."""
    only: Path | None = None
    """A file that names the problems to take, one on each line."""
    out: Path | None = None
    """A folder that keeps each answer with its proof, so that the same command again resumes."""
    portfolio: Portfolio = Portfolio()

    def presets(self) -> dict[str, Any]:
        """The prover of the premises, the prover and the caps of the policy, and a single problem's proof."""
        learned = {"prover": read_experiment(self.premises, PREMISES)["prover"]} if self.premises else {}
        return super().presets() | learned | {"proof": len(self.sources) == 1 and self.sources[0].is_file()}

    @property
    def sources(self) -> tuple[Path, ...]:
        """The paths in `problem`, which may also be one path."""
        return (Path(self.problem),) if isinstance(self.problem, str | Path) else self.problem

    @property
    def share(self) -> float:
        """What `lemma_share` comes to."""
        wanted = self.policy is not None or self.portfolio != Portfolio()
        return LEMMA_SHARE * wanted if self.lemma_share is None else self.lemma_share


def prove_with(options: ProveOptions) -> Answer:
    """`prove`, from its options."""
    require(len(find(options.sources, options.only)) == 1, "prove takes one problem, and prove_all several")
    [answer] = answers(options)
    return answer


def answers(options: ProveOptions) -> Iterator[Answer]:
    """`prove_all`, from its options. Each answer comes as soon as it and those before it are there."""
    require_positive(options, "seconds")
    require_positive(options, "lemma_share", or_zero=True)
    require_at_most(options, seconds=MAX_SECONDS, lemma_share=1)
    require(options.premises or options.ranker == "portfolio", "--ranker needs --premises")
    paths = find(options.sources, options.only)
    for path in paths:
        path.stat()  # a missing file is named before any work
    with options.open() as rules, ExitStack() as held:
        batch = Batch(options, rules, len(paths))
        if options.out:
            description = options.describe(
                rules, options.portfolio, policy=options.policy, premises=options.premises
            )
            for name in ("seconds", "ranker", "lemma_share"):
                description = description.including(name, getattr(options, name), older=None)
            held.enter_context(folder.claim(options.out, "lemmas prove", description))
            held.callback(rules.pool.close, wait=True)  # no work may outlast the claim
            batch.kept = Ledger(options.out / "answers.jsonl", ["status", "lemmas", "premises"])

        def work(waiting: list[int]) -> Iterator[Row]:
            return rules.pool.each(lambda n: {"number": n, "answer": batch.answer(paths[n])}, waiting)

        rows = jobs.complete(None, range(len(paths)), work, key_of=itemgetter("number"), title="Proving")
        for row in rows if len(paths) > 1 else work([0]):
            yield row["answer"] if options.proof else replace(row["answer"], proof="")


class Batch:
    """What the problems of one call share: the includes, the rankers and the provers.

    Each problem is charged an equal part of loading the rankers and the policy, and for any include that it is the
    first to read.
    """

    def __init__(self, options: ProveOptions, rules: Rules, size: int, attempt: Attempt | None = None):
        self.kept: Ledger | None = None
        self._options, self._size, self._reader = options, size, Reader()
        began, self._rankers, self._slices = time.process_time(), None, list[Slice]()
        self._slicer = Slicer(rules, options.open_policy(), options.portfolio, attempt)
        if options.premises:
            from gnn.selection.ranking import open_rankers

            self._rankers = open_rankers(options.premises)
            self._slices = self._rankers.plan(options.ranker)
        self._loading = (time.process_time() - began) / size

    def answer(self, path: Path) -> Answer:
        """Among several problems, a fault of one is its answer, and is not kept."""
        try:
            with working_on(path):
                return self._answer(path)
        except (BadInput, ProverFailure) as fault:
            if self._size == 1:
                raise
            status = CRASHED if isinstance(fault, ProverFailure) else MALFORMED
            status = UNSUPPORTED if isinstance(fault, Unsupported) else status
            return Answer(status, problem=problem_name(path), note=str(fault))

    def _answer(self, path: Path) -> Answer:
        began, theory = time.thread_time(), self._read(path)
        names = zlib.crc32(" ".join([formula.name for formula in theory.formulas]).encode())
        key = f"{theory.name} {theory.digest} {names:08x}"
        if self.kept and (row := self.kept.get(key)):
            lemmas, premises = tuple(Lemma(**one) for one in row["lemmas"]), tuple(row["premises"])
            return replace(Answer(**row), lemmas=lemmas, premises=premises)
        reading = self._loading + time.thread_time() - began
        left, choose = self._options.seconds - reading, self._rankers.rank(theory) if self._rankers else None
        answer = self._slicer.prove(theory, self._plan(theory, left), left, choose)
        answer = replace(answer, seconds=reading + answer.seconds)
        if self.kept:
            self.kept.add(key, asdict(answer))
        return answer

    def _read(self, path: Path) -> Theory:
        try:
            return self._reader.read(path)
        except OSError as error:
            raise BadInput(f"{error.filename or path} cannot be read: {error.strerror}") from None

    def _plan(self, theory: Theory, seconds: float) -> list[Slice]:
        """Lemmas come last before the schedule, on the first slice's premises. With no premises to choose, there
        are no slices of premises."""
        choosing = [one for one in self._slices if one.ranker and one.premises < len(theory.axioms)]
        for_lemmas = min(self._options.share, 1 - RESERVE) * seconds
        left, plan = (1 - RESERVE) * seconds - for_lemmas, []
        for one in self._slices if choosing else []:
            if for_lemmas and (left := left - one.seconds) < 0:
                break
            plan.append(one)
        first = choosing[0] if choosing else Slice(0)
        members = min(self._options.portfolio.members, math.ceil(for_lemmas / LEAST_FOR_LEMMAS))
        return plan + [replace(first, seconds=for_lemmas / members, member=n) for n in range(members)]


@dataclass(frozen=True, kw_only=True)
class DeriveOptions(Playing):
    """The options of `derive`, and of `plpo lemmas derive`."""

    problem: tyro.conf.Positional[Path]
    """A TPTP file, in CNF or FOF."""
    steps: int = 10
    """Actions to sample."""
    seed: int = 0
    """With the problem, it fixes the actions. They are those of a portfolio's first member."""


def derive_with(options: DeriveOptions) -> ClauseSet:
    """`derive`, from its options."""
    first = Portfolio(members=1, steps=options.steps, seed=options.seed)
    problem = read_problem(options.problem)
    with options.open() as rules:
        return portfolio.derive(problem, rules.clausify(problem), rules, options.open_policy(), first, 0)


@dataclass(frozen=True, kw_only=True)
class ChurchOptions:
    """The options of `church`, and of `plpo lemmas church`."""

    out: Path
    """A folder."""
    numerals: tuple[int, ...] = (2,)
    """The numbers to ask for."""
    basis: Basis = "skibc"
    """The combinators. bw makes a far smaller search, which E needs."""
    encoding: Encoding = "equation"
    """As an implication, the conjecture lets a prover work backwards from it."""


def church_with(options: ChurchOptions) -> list[Path]:
    """`church`, from its options."""
    require(
        options.numerals and all(2 <= n <= MAX_NUMERAL for n in options.numerals),
        f"--numerals needs one or more numbers from 2 to {MAX_NUMERAL}",
    )
    files = {
        options.out / f"{name}.p": text
        for n in options.numerals
        for name, text in numerals.problems(n, options.basis, options.encoding).items()
    }
    for path, text in files.items():
        require(
            not path.exists() or path.read_bytes() == text.encode(), f"{path} exists; choose another --out"
        )
    options.out.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        with written_whole(path) as file:
            file.write(text)
    return list(files)
