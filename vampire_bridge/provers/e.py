"""E 2.6."""

import math
import re
from collections.abc import Mapping, Sequence

from vampire_bridge.clauses import Clause, ClauseSet, statements
from vampire_bridge.errors import ProverFailure, Rejected
from vampire_bridge.process import Finished
from vampire_bridge.provers import dialect
from vampire_bridge.provers.dialect import Call, Status

_CALCULUS = ["-s", "--tstp-format", "-tKBO6", "-WSelectComplexG"]
_HEURISTIC = "-H(1*FIFOWeight(PreferWatchlist),4*Clauseweight(PreferWatchlist,1,1,1))"
_BY_GOAL = "ConjectureRelativeSymbolWeight({},100,100,100,100,1.5,1.5,1.5)".format
_NEAR = f"-H(1*{_BY_GOAL('SimulateSOS,0.5')},4*{_BY_GOAL('ConstPrio,0.1')},1*FIFOWeight(PreferProcessed))"
_SUPPORT = (
    f"-H(3*{_BY_GOAL('PreferGroundGoals,0.2')},6*{_BY_GOAL('SimulateSOS,0.3')},1*FIFOWeight(ConstPrio))"
)
_RELATIONS = (
    "-H(2*Refinedweight(PreferGoals,1,2,2,2,2),4*Refinedweight(SimulateSOS,2,1,1.5,1.5,1),"
    "2*Clauseweight(PreferNonEqUnits,1,1,1),1*FIFOWeight(ConstPrio))"
)
_ORDERED = "-tKBO6 -Ginvfreq --definitional-cnf=24 --simul-paramod"
_SPLIT = "--split-clauses=4 --split-reuse-defs"
_STRATEGIES = {
    name: ["-s", "--tstp-format", *options.split()]
    for name, options in {
        "plain": "--satauto",
        "goal": f"{_ORDERED} {_SPLIT} -WSelectComplexG {_NEAR}",
        "support": f"{_ORDERED} {_SPLIT} --split-aggressive --destructive-er -WSelectNewComplexAHP {_SUPPORT}",
        "near": f"{_ORDERED} --forward-context-sr -WSelectMaxLComplexAvoidPosPred {_NEAR}",
        "ordered": f"-tLPO4 -Garity --definitional-cnf=24 --simul-paramod -WSelectComplexG {_NEAR}",
        "relational": f"{_ORDERED} {_SPLIT} --split-aggressive -WSelectMaxLComplexAvoidPosPred {_RELATIONS}",
        "automatic": "--auto",
    }.items()
}
_SYNTAX_ERROR = 3
_ORDERLY_EXITS = (0, 1, 7, 8, 9, 10)  # a proof, a saturation, two kinds of limit, two ways of giving up


class E:
    """E's `Dialect`."""

    name = "e"
    strategies: Mapping[str, Sequence[str]] = _STRATEGIES
    with_proof: Sequence[str] = ("--proof-object",)
    deals_out_time = confuses_names = True

    def clausify(self, text: str) -> Call:
        """Without these flags E drops or rewrites clauses."""
        return Call(["--cnf", "--no-preprocessing", "--no-eq-unfolding", "-s", "--tstp-format"], text)

    def infer(self, clauses: Sequence[Clause]) -> Call:
        """Processes each given clause once, and prints what is left."""
        # E simplifies what it processes, so the processed clauses (eig) hold inferences too.
        once = ["--prefer-initial-clauses", "-H(1*FIFOWeight(ConstPrio))", "-C", str(len(clauses))]
        arguments = [*_CALCULUS, "--no-preprocessing", *once, "--print-saturated=eigEIG"]
        return Call(arguments, statements("given", "axiom", clauses))

    def prove(self, clauses: ClauseSet, *, proof: bool) -> Call:
        """The selected clauses are repeated as a watchlist, which the heuristic prefers."""
        arguments = [*_CALCULUS, "--print-statistics", _HEURISTIC, *(self.with_proof if proof else [])]
        if clauses.first:  # E stops at once on an empty watchlist
            arguments += ["--static-watchlist", "--no-watchlist-simplification"]
        return Call(arguments, clauses.tptp() + statements("watched", "watchlist", clauses.first))

    def schedule(self, text: str, seconds: float) -> Call:
        """E deals out whole seconds among its strategies. Told of only one, it would give each none, and stop."""
        return Call(
            ["-s", "--tstp-format", "--auto-schedule", f"--cpu-limit={max(math.ceil(seconds), 2)}"], text
        )

    def backstop(self, seconds: float) -> list[str]:
        """A limit on CPU time."""
        return [f"--cpu-limit={math.ceil(2 * seconds) + 10}"]

    def check(self, run: Finished) -> None:
        """E's exit status tells a parse error from a crash."""
        if run.code == _SYNTAX_ERROR:
            cause = re.sub(r"^eprover: <stdin>:\d+:\(Column \d+\):", "", run.output.strip())
            raise Rejected(f"E cannot parse it: {cause[:300]}", dialect.number_after("<stdin>:", run.output))
        if run.code not in _ORDERLY_EXITS:
            raise ProverFailure(f"E ended with status {run.code}: {dialect.tail(run)}")

    def read_clauses(self, output: str) -> list[tuple[str, Clause]]:
        """In the order of their numbers."""
        printed = dialect.printed_clauses(output)  # grouped by kind, but numbered in order
        return dialect.with_roles(sorted(printed, key=lambda clause: int(clause[0].rpartition("_")[2])))

    def read_inferences(self, output: str) -> list[str] | None:
        """The output is whole if it has a status."""
        return [text for _, _, text in dialect.printed_clauses(output)] if "SZS status" in output else None

    def read_status(self, output: str) -> Status | None:
        """E's own limit on time counts as a timeout."""
        status = dialect.szs_status(output)
        out_of_time = "Resource limit exceeded (time)" in output
        return Status.TIMEOUT if out_of_time and not (status and status.solved) else status

    def read_clause_count(self, output: str) -> int | None:
        """The statistic `Generated clauses`."""
        return dialect.number_after(r"^[%#] Generated clauses +: ", output)
