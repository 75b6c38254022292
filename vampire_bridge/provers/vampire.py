"""Vampire 5."""

import math
import re
from collections.abc import Mapping, Sequence

from vampire_bridge.clauses import Clause, ClauseSet, statements
from vampire_bridge.errors import ProverFailure, Rejected
from vampire_bridge.process import Finished
from vampire_bridge.provers import dialect
from vampire_bridge.provers.dialect import Call, Status

_TPTP = ["--input_syntax", "tptp"]
_DISCOUNT = [*_TPTP, "-av", "off", "-sa", "discount"]
_KEEP_CLAUSES = ["-updr", "off", "-fde", "none"]
_NO_SIMPLIFYING = ["-erd", "off", "-fs", "off", "-fsr", "off", "-fd", "off", "-bd", "off"]
# Before 5.1 a proof names its premises only on request, and from then on the option is unknown.
_PROOF = ["-p", "tptp", "--ignore_missing", "on", "--output_axiom_names", "on"]
_STRATEGIES = {
    name: [*_TPTP, *options.split()]
    for name, options in {
        "plain": "-sa otter -s 1011 -nwc 3 -newcnf on -nm 16",
        "goal": "-sa discount -s 1011 -nwc 2 -newcnf on -nm 16 -awr 1:2 -sac on -er filter",
        "support": "-sa discount -s 1010 -sos on -sac on",
        "near": "-sa otter -s 1010 -nwc 5 -newcnf on -nm 0 -sp occurrence -s2a on",
        "ordered": "-sa otter -s 10 -to lpo -sp arity -nwc 2 -newcnf on",
        "relational": "-sa discount -s 1011 -ep RS -sac on -nwc 3 -awr 1:3",  # it never rewrites with an equation
    }.items()
}
_NEW = re.compile(r"^\[SA\] new: \d+\. (.*) \[[^\[]*\]$", re.MULTILINE)
_USER_ERROR = re.compile(r"User error|parse error", re.IGNORECASE)
_POSITION = re.compile(r'parse error in "<stdin>", line \d+: | \(detected at or around line[^)]*\)')


class Vampire:
    """Vampire's `Dialect`."""

    name = "vampire"
    strategies: Mapping[str, Sequence[str]] = _STRATEGIES
    with_proof: Sequence[str] = _PROOF
    deals_out_time = confuses_names = False

    def clausify(self, text: str) -> Call:
        """Without these flags Vampire drops or rewrites clauses."""
        return Call([*_TPTP, "--mode", "clausify", *_KEEP_CLAUSES], text)

    def infer(self, clauses: Sequence[Clause]) -> Call:
        """Activates each given clause once, oldest first, and shows what is new."""
        once = ["-awr", "1:0", "-al", str(len(clauses)), "--show_new", "on", "-p", "off"]
        return Call(
            [*_DISCOUNT, *_KEEP_CLAUSES, *_NO_SIMPLIFYING, *once], statements("given", "axiom", clauses)
        )

    def prove(self, clauses: ClauseSet, *, proof: bool) -> Call:
        """The DISCOUNT loop, without splitting."""
        return Call([*_DISCOUNT, "-stat", "full", *(_PROOF if proof else ["-p", "off"])], clauses.tptp())

    def schedule(self, text: str, seconds: float) -> Call:
        """The schedule that Vampire enters in CASC."""
        seeded = ["--randomize_seed_for_portfolio_workers", "off"]
        return Call([*_TPTP, "--mode", "casc", "--cores", "1", *seeded, *self.backstop(seconds)], text)

    def backstop(self, seconds: float) -> list[str]:
        """A limit on wall time, wide enough for a busy machine."""
        return ["-t", str(math.ceil(20 * seconds) + 60)]  # Vampire's limit is on the wall clock

    def check(self, run: Finished) -> None:
        """Reaching the backstop is a failure too, and never a timeout."""
        if run.code == 4 and _USER_ERROR.search(run.output):
            cause = _POSITION.sub("", dialect.tail(run))
            raise Rejected(f"Vampire cannot parse it: {cause}", dialect.number_after("line ", run.output))
        if run.code not in (0, 1):
            raise ProverFailure(f"Vampire ended with status {run.code}: {dialect.tail(run)}")
        if run.code == 1 and "Time limit reached" in run.output:  # only the backstop does that
            raise ProverFailure("Vampire ran out of wall time before CPU time: the machine is overloaded")

    def read_clauses(self, output: str) -> list[tuple[str, Clause]]:
        """Vampire breaks the line before each clause."""
        return dialect.with_roles(dialect.printed_clauses(re.sub(r",\n\s+", ", ", output)))

    def read_inferences(self, output: str) -> list[str] | None:
        """The output is whole if it says why the search ended."""
        return _NEW.findall(output) if "Termination reason" in output else None

    def read_status(self, output: str) -> Status | None:
        """From the SZS lines. An incomplete strategy that runs out of clauses prints none."""
        gave_up = re.search(r"^% Refutation not found", output, re.MULTILINE)
        return dialect.szs_status(output) or (Status.GAVE_UP if gave_up else None)

    def read_clause_count(self, output: str) -> int | None:
        """The total in the statistics' row `Clauses`."""
        return dialect.number_after(r"^% Clauses +\|(?: +\d+ \|)? +", output)
