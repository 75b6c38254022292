"""From a folder of problems to rankers and slices: rounds of proving and training, reinforcement, and the choice."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import tyro

from gnn.evaluation import results
from gnn.inputs import PREMISES, Proving, Sources, find, listed
from gnn.keywords import PremisesKeywords
from gnn.selection import plans
from gnn.selection.features import Vocabulary, key_of
from gnn.selection.library import Proofs, named, read_proofs, read_theories
from gnn.selection.neighbours import Known
from gnn.selection.ranking import (
    NETWORK,
    RANKERS,
    TUNED,
    Rankers,
    Weights,
    read_weights,
    save_weights,
)
from gnn.selection.validation import best_plans, recall
from gnn.settings import Reinforcement, Selection
from plpo_base import require
from plpo_jax import flags
from plpo_jax.report import lemmas as tables
from plpo_jax.runs import folder, identity, jobs, records
from plpo_jax.runs.records import Row
from vampire_bridge.errors import ProverFailure, working_on
from vampire_bridge.problems import Theory
from vampire_bridge.provers.dialect import Status
from vampire_bridge.rules import Rules
from vampire_bridge.slices import Slice, Slicer

if TYPE_CHECKING:
    from gnn.selection.training import Trainer

log = logging.getLogger(__name__)

LEAST_PROOFS = 8
"""With fewer to train on, there is no network."""


def premises(problems: Sources, *, out: str | Path, **settings: Unpack[PremisesKeywords]) -> dict[str, Any]:
    """Learns which premises matter, as `plpo lemmas premises` does. The same call resumes.

    Args:
        problems: A folder of TPTP problems that share their axioms, or several folders or files.
        out: The run's folder, which `prove` takes as `premises`.
        **settings: The command's flags, such as `only="train.txt"`, `used="used.jsonl"` or `rounds=3`.

    Returns:
        What `summary.json` holds: the number of `problems`, of the proofs that were `given` and of those `found`,
        and each ranker's `recall` of the validation problems' premises.

    Raises:
        BadInput: If a file or a setting is wrong, `out` holds another experiment, or there is no proof to learn from.
        ProverFailure: If the prover keeps crashing on every problem.
    """
    return premises_with(flags.build(PremisesOptions, {"problems": listed(problems), "out": out, **settings}))


@dataclass(frozen=True, kw_only=True)
class PremisesOptions(Proving):
    """The options of `premises`, and of `plpo lemmas premises`."""

    problems: tyro.conf.Positional[tuple[Path, ...]]
    """Folders of TPTP problems that share their axioms, or files."""
    out: Path
    """The run's folder, which `plpo lemmas prove` takes as --premises."""
    only: Path | None = None
    """A file that names the problems to learn from, one on each line. No other is read, nor its proof."""
    used: Path | None = None
    """Known proofs, as JSON Lines. Each row has a `problem` and the names of its `premises`."""
    selection: Selection = Selection()
    reinforcement: Reinforcement = Reinforcement()


def premises_with(options: PremisesOptions) -> Row:
    """`premises`, from its options."""
    options.reinforcement.check_group()
    out, theories = options.out, read_theories(find(options.problems, options.only))
    given = read_proofs(options.used, theories) if options.used else {}
    require(given or options.selection.rounds, "with --rounds 0 there is nothing to learn from; give --used")
    with options.open() as rules, ExitStack() as held:
        description = options.describe(rules, options.selection, options.reinforcement)
        inputs: dict[str, Sequence[object]] = {
            "problems": [(name, theory.digest) for name, theory in theories.items()],
            "known_proofs": sorted((name, [one.text for one in used]) for name, used in given.items()),
        }
        for name, rows in inputs.items():
            content = f"{len(rows)}, content {hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]}"
            description = description.including(name, content, older=identity.UNKNOWN)
        held.enter_context(folder.claim(out, PREMISES, description))
        held.callback(rules.pool.close, wait=True)  # no work may outlast the claim
        if not all((out / name).exists() for name in (RANKERS, "summary.json")):
            _Learning(options, rules, theories, given).run()
        return json.loads((out / "summary.json").read_bytes())


class _Learning:
    """One run. Every prover call is on record, so a stage that was cut short replays in little time."""

    def __init__(self, options: PremisesOptions, rules: Rules, theories: Mapping[str, Theory], given: Proofs):
        self._out, self._settings, self._reinforcement = options.out, options.selection, options.reinforcement
        self._pool, self._theories, self._given, self._proofs = rules.pool, theories, len(given), dict(given)
        self._attempt = results.Calls(options.out / "calls.jsonl", rules.pool)
        self._slicer, self._vocabulary = Slicer(rules, attempt=self._attempt), Vocabulary()
        self._crashed = set[str]()
        held_out = min(self._settings.validation, len(theories) // 4)
        self._validation = {one.name for one in _shuffled(theories.values(), self._settings.seed)[:held_out]}

    def run(self) -> None:
        rounds = [self._round(number) for number in range(1, self._settings.rounds + 1)]
        records.write_rows(self._out / "metrics.jsonl", rounds)
        rows = (
            {"problem": name, "premises": [one.name for one in used]} for name, used in self._proofs.items()
        )
        records.write_rows(self._out / "proofs.jsonl", rows)
        require(
            self._proofs, "no problem was proved; give a longer --round-seconds and another --out, or --used"
        )
        rankers = self._rankers(self._networks())
        summary = {
            "prover": self._pool.prover.version,
            "problems": len(self._theories),
            "given": self._given,
            "found": len(self._proofs) - self._given,
            "validated": len(self._proved(validation=True)),
            "recall": self._recall(rankers),
        }
        chosen = self._plans(rankers)
        results.publish(self._out, summary, tables.recall(summary))
        known = [proof for part in (False, True) for _, proof in self._proved(validation=part)]
        Rankers(known, rankers.networks, chosen, self._vocabulary).save(self._out)

    def _round(self, number: int) -> Row:
        waiting = [name for name in self._theories if name not in self._proofs]
        path, title = self._out / f"round-{number}.jsonl", f"Round {number}"
        rows = list(
            jobs.complete(
                path,
                waiting,
                lambda names: self._try(names, number),
                key_of=itemgetter("problem"),
                title=title,
            )
        )
        crashed = {row["problem"]: row["note"] for row in rows if row["status"] == "Error"}
        # A problem that crashed the prover before, while others did not, is no sign that the prover is broken.
        if len(crashed) == len(rows) and (new := crashed.keys() - self._crashed):
            path.unlink()
            raise ProverFailure(crashed[min(new)])
        self._crashed.update(crashed)
        for row in rows:
            if row["status"] in ("Theorem", Status.PROVED):
                self._proofs[row["problem"]] = named(
                    self._theories[row["problem"]], row["premises"], str(path)
                )
        log.info(
            "After round %d, %d of %d problems have a proof", number, len(self._proofs), len(self._theories)
        )
        return {"iteration": number, "tried": len(waiting), "proved": len(self._proofs)}

    def _try(self, names: Sequence[str], number: int) -> Iterator[Row]:
        rankers, seconds = self._rankers(self._fitted()), self._settings.round_seconds
        slices = plans.for_round(rankers.names, number, seconds)

        def attempt(name: str) -> Row:
            theory = self._theories[name]
            try:
                with working_on(theory.path):
                    answer = self._slicer.prove(theory, slices, seconds, rankers.rank(theory))
            except ProverFailure as failure:
                log.warning("Skipped: %s", failure)
                return {"problem": name, "status": "Error", "note": str(failure)}
            return {"problem": name, "status": answer.status, "premises": answer.premises}

        return self._pool.each(attempt, names)

    def _proved(self, *, validation: bool = False) -> list[tuple[Theory, Known]]:
        """Of the training or the validation problems, those whose proof has a premise."""
        return [
            (theory, Known.of(theory, self._proofs[name]))
            for name, theory in self._theories.items()
            if self._proofs.get(name) and (name in self._validation) == validation
        ]

    def _rankers(self, networks: Mapping[str, Weights] | None = None, *, blind: bool = False) -> Rankers:
        known = [] if blind else [proof for _, proof in self._proved()]
        return Rankers(known, networks, vocabulary=self._vocabulary)

    @cached_property
    def _trainer(self) -> "Trainer":
        from gnn.selection.training import Trainer

        return Trainer(self._settings)

    def _fitted(self) -> dict[str, Weights]:
        """The network of the proofs so far, if they are enough. Proofs are only added, so their number names it."""
        if len(proved := self._proved()) < LEAST_PROOFS:
            return {}
        if not (path := self._out / "networks" / f"{len(proved)}.json").exists():
            log.info("Training the network on %d proofs", len(proved))
            save_weights(path, self._trainer.fit(proved, self._rankers(), self._rankers(blind=True)))
        return {NETWORK: read_weights(path)}

    def _networks(self) -> dict[str, Weights]:
        networks, path = self._fitted(), self._out / "networks" / f"{TUNED}.json"
        if not networks:
            log.warning("With fewer than %d proofs to train on, there is no network", LEAST_PROOFS)
        if not (networks and self._reinforcement.iterations):
            return networks
        if not path.exists():
            tuned, history = self._trainer.tune(
                networks[NETWORK], self._proved(), self._rankers(), self._rewards, self._reinforcement
            )
            records.write_rows(self._out / "tuning.jsonl", history)
            save_weights(path, tuned)
        return networks | {TUNED: read_weights(path)}

    def _rewards(self, choices: Sequence[tuple[Theory, Sequence[int]]]) -> list[float | None]:
        settings = self._reinforcement

        def reward(number: int) -> tuple[int, float | None]:
            theory, chosen = choices[number]
            try:
                run = self._attempt(theory.keeping(chosen), settings.reward_strategy, settings.reward_seconds)
            except ProverFailure as failure:
                log.warning("Skipped a group of %s: %s", theory.path, failure)
                return number, None
            return number, float(run.status == Status.PROVED)

        return [earned for _, earned in sorted(self._pool.each(reward, range(len(choices))))]

    def _recall(self, rankers: Rankers) -> Row:
        """Also with no known proof to go by, which is how a theory whose names are all new would be ranked."""
        proved, blind = self._proved(validation=True), self._rankers(rankers.networks, blind=True)
        own, new = recall(rankers, proved), recall(blind, proved)
        return own | {f"{name}, on new names": row for name, row in new.items()}

    def _plans(self, rankers: Rankers) -> dict[str, list[Slice]]:
        """Only problems with a known proof are timed: the others would take most of the time, and decide little."""
        settings = self._settings
        slices = plans.candidates(rankers.names, settings.slice_seconds, settings.candidates)
        proved = [theory for theory, _ in self._proved(validation=True) or self._proved()]
        problems = _shuffled(proved, settings.seed)[: settings.timed]
        return best_plans(rankers, slices, problems, self._slicer, self._pool)


def _shuffled(theories: Iterable[Theory], seed: int) -> list[Theory]:
    return sorted(theories, key=lambda theory: key_of(f"{seed} {theory.digest}"))
