"""Running contenders: each in a process of its own, in turns, and each peer with the settings that suit it best."""

import json
import logging
import math
import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmarks.speed import jobs
from experiments.benchmarks.speed.jobs import Result
from plpo_base import require

log = logging.getLogger(__name__)

OURS = "plpo-jax"
BEHIND = 1.2
"""A peer that takes this many times as long as the quickest one is not run again."""


class Contender(NamedTuple):
    """`module:function` of this package, its job, and the peer's environment if it has one."""

    function: str
    job: Any
    environment: str = ""


Rounds = list[dict[str, Result]]
"""In each round, each contender's result."""


class Ratio(NamedTuple):
    """One row of the table: how this project compares in each pair of runs, and the least that it should reach."""

    name: str
    ratios: Sequence[float]
    target: float
    detail: str

    @property
    def ratio(self) -> float:
        """The median."""
        return statistics.median(self.ratios)


@dataclass
class Referee:
    """Keeps every result, and each run's log in `out`."""

    out: Path
    environments: Path
    rounds: int
    results: dict[tuple[str, str], Result] = field(default_factory=dict)
    """The latest, by contest and contender."""

    def run(self, contest: str, name: str, contender: Contender) -> Result:
        """One contender, once."""
        function, job, environment = contender
        python = (
            self.environments / f".venv-{environment}/bin/python" if environment else Path(sys.executable)
        )
        require(python.exists(), f"{name} needs {python}, which `make bench` installs")
        try:
            result = jobs.run(python, function, job, self.out / f"{contest}-{name}")
        except MemoryError:
            if name == OURS:
                raise
            result = Result({}, "out of memory", peak_gb=jobs.MOST_BYTES / 1e9)
        self.results[contest, name] = result
        times = ", ".join(f"{case} {result.median(case):.1f} s" for case in result.seconds)
        log.info(
            "%s: %s: %s; %.1f GB; %s; %s",
            contest,
            name,
            times,
            result.peak_gb,
            result.settings,
            result.counts,
        )
        return result

    def alternate(self, contest: str, contenders: Mapping[str, Contender]) -> Rounds:
        """All in turn, in each round. Every other round goes backwards, so a drift in the machine favours none."""
        rounds: Rounds = []
        for number in range(self.rounds):
            names = [OURS, *close(rounds[0])] if rounds else list(contenders)
            rounds.append(
                {name: self.run(contest, name, contenders[name]) for name in names[:: (-1) ** number]}
            )
        return rounds

    def best(self, name: str, trial: Contender, choices: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        """The quickest value of each setting in turn, starting from the first of each. The times are kept in `out`."""
        path = self.out / "sweep.json"
        times, settings = (
            json.loads(path.read_text()) if path.exists() else {},
            {k: v[0] for k, v in choices.items()},
        )

        def seconds(tried: dict[str, Any]) -> float:
            if (key := " ".join(map(str, [name, *tried.values()]))) not in times:
                result = self.run(
                    "sweep", key, trial._replace(job=replace(trial.job, settings=tried, repeats=1))
                )
                times[key] = _total(result)
                path.write_text(json.dumps(times, indent=2))
            return times[key]

        for setting, values in choices.items():
            options = [settings | {setting: value} for value in values]
            settings = min(options, key=seconds) if len(options) > 1 else settings
        return settings


def close(results: Mapping[str, Result]) -> list[str]:
    """The peers that are not far behind the quickest of them."""
    times = {name: _total(result) for name, result in results.items() if name != OURS}
    return [name for name, seconds in times.items() if seconds < BEHIND * min(times.values())]


def against(name: str, rounds: Rounds, target: float, case: str, theirs: str = "") -> Ratio:
    """In each round, each time of the quickest peer over each of this project's. Their case may have another name."""
    ratios, seconds, tokens = list[float](), dict[str, list[float]](), dict[str, float | None]()
    for results in rounds:
        times = {
            who: one.seconds[case if who == OURS else theirs or case][1:]
            for who, one in results.items()
            if one.seconds
        }
        quickest = min((own for who, own in times.items() if who != OURS), key=statistics.median)
        ratios += [other / own for other in quickest for own in times[OURS]]
        for who, own in times.items():
            seconds[who], tokens[who] = seconds.get(who, []) + own, results[who].counts.get("tokens")
    shown = (
        f"{who} {statistics.median(own):.3g} s"
        + (f" for {tokens[who]:,.0f} tokens" if case == "real" and tokens[who] else "")
        for who, own in seconds.items()
    )
    starved = (f"{who} ran out of memory" for who, one in rounds[0].items() if not one.seconds)
    return Ratio(name, ratios, target, "; ".join([*shown, *starved]))


def in_memory(name: str, rounds: Rounds) -> Ratio:
    """The least of the peers' peaks over this project's. Each is the highest of any round."""
    peaks = {who: max(one[who].peak_gb for one in rounds if who in one) for who in rounds[0]}
    peaks = {who: peak for who, peak in peaks.items() if rounds[0][who].seconds}
    least = min(peak for who, peak in peaks.items() if who != OURS)
    detail = "; ".join(f"{who} {peak:.2f} GB" for who, peak in peaks.items())
    return Ratio(f"{name}, peak memory", [least / peaks[OURS]], 1, detail)


def _total(result: Result) -> float:
    return sum(map(result.median, result.seconds)) or math.inf
