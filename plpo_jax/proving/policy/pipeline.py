"""`plpo train-prover`: from a development to a trained policy, resumably."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from lean_bridge.development.sources import Development, read_source
from lean_bridge.pool import LeanPool
from lean_bridge.problem import CORE, Problem
from lean_bridge.project import is_project
from lean_bridge.reading import read_problems
from lean_bridge.reading.theorems import theorems_in
from lean_bridge.settings import LeanSettings
from plpo_base import local, require
from plpo_jax.proving.extraction import extract
from plpo_jax.proving.policy import stages
from plpo_jax.proving.settings import Extracting, Practising, Studying
from plpo_jax.runs import folder, identity, layout, records

LARGEST_FILE = 60_000
"""In bytes. A larger one is taken only if the others have too few theorems, since it is slow to open."""
GRIND = ("Init.Grind",)
"""Users have it, and most files of `core` do not import it."""
VERIFIED_GRIND = (*GRIND, "Init.GrindInstances", "Init.Data.Int.OfNat")
"""Its proofs cite these too. A step does without them, but the kernel does not."""
ONE_LINE_SHARE = 1 / 3
"""Of the theorems that are learned from, where a file has enough of the others."""


@dataclass(frozen=True, kw_only=True)
class ProverRun:
    """Training the policy that guides `plpo prove`."""

    source: str
    """A built Lake project's folder, core for the toolchain's Init and Std, or a folder that `plpo extract` wrote."""
    out: Path
    """The run's folder, which `plpo prove` and `plpo eval` take as a --model."""
    studying: Studying = Studying()
    practising: Practising = Practising()
    lean_project: Path | None = None
    """The project that an extracted folder was made from."""
    lean_workers: int | None = None
    """How many Lean processes work at once. By default, as many as the cores and the memory allow."""
    lean_memory_gb: float = LeanSettings.lean_memory_gb
    """The memory that Lean may use on one file."""
    import_seconds: float = LeanSettings.import_seconds
    """The time allowed for a file's imports, and again for each 50 KB of it."""

    def execute(self) -> records.Row:
        """Gives the figures of both stages."""
        source, out = local(self.source), local(self.out)
        if self.practising.iterations:
            self.practising.for_loop(
                self.studying.seed
            )  # A wrong setting is refused now, and not after the fit.
        is_extracted = self.source != CORE and (source / "train.jsonl").is_file()
        require(
            is_extracted or self.source == CORE or is_project(source),
            f"{self.source} is not `core`, a folder with a lakefile.toml or lakefile.lean, or one of `plpo extract`",
        )
        lean = LeanSettings(
            lean_project=self.lean_project if is_extracted or self.source == CORE else source.resolve(),
            lean_workers=self.lean_workers,
            lean_memory_gb=self.lean_memory_gb,
            import_seconds=self.import_seconds,
        )
        with folder.claim(out, stages.WHOLE, self._describe(self.studying, self.practising)):
            data = source if is_extracted else self._extract(out / "data", lean)
            problems = Development(lean).importing(studied(data, self.studying.theorems), GRIND)
            with LeanPool(lean) as pool:
                summary = self._fit(problems, pool, data, out / "fitted")
                if self.practising.iterations:
                    summary |= self._train(problems, pool, data, out)
            records.write_json(out / "summary.json", summary)
        return summary

    def _describe(self, *settings: object, **inputs: Path) -> identity.Description:
        description = identity.describe(*settings, **inputs).including(
            "policy_format", stages.FORMAT, older=None
        )
        return description.including("source", local(self.source).resolve().name, older=None)

    def _extract(self, data: Path, lean: LeanSettings) -> Path:
        """Once. Files that the project gains later would change a run that has begun."""
        if not (data / "summary.json").exists():
            with closing(Development(lean)) as development:
                built, _ = development.modules(CORE if self.source == CORE else "", self.studying.modules)
            extract(
                self.source, data, Extracting(modules=_enough(built, 5 * self.studying.theorems // 2)), lean
            )
        return data

    def _fit(self, problems: Sequence[Problem], pool: LeanPool, data: Path, out: Path) -> records.Row:
        from plpo_jax.proving.policy import fitting, lessons
        from plpo_jax.runs.store import Store

        studying = self.studying
        with folder.claim(out, stages.FITTED, self._describe(studying, problems=data / "train.jsonl")):
            if not (out / "summary.json").exists():
                files = lessons.prepare(problems, pool, data / "lessons")
                policy, metrics, summary = fitting.fit(
                    files, studying.form, epochs=studying.epochs, seed=studying.seed
                )
                Store(layout.checkpoints_of(out), keep=1).write(len(metrics), {"weights": policy.weights}, {})
                records.write_rows(out / "metrics.jsonl", metrics)
                records.write_json(out / "summary.json", {"theorems": len(problems)} | summary)
        return dict(json.loads((out / "summary.json").read_bytes()))

    def _train(self, problems: Sequence[Problem], pool: LeanPool, data: Path, out: Path) -> records.Row:
        from plpo_jax.proving.policy import learning, lessons
        from plpo_jax.proving.policy.episodes import ProofTask
        from plpo_jax.proving.policy.guiding import TacticPolicy

        files = lessons.prepare(problems, pool, data / "lessons")
        has_grind = {id: has for file in files for id, has in lessons.theorems_of(file)}
        played = [one for one in problems if has_grind.get(one.id) is any(has_grind.values())]
        task = ProofTask(Development(pool.settings).importing(played, VERIFIED_GRIND), pool)
        description = self._describe(self.studying, self.practising, model=out / "fitted")
        with folder.claim(out / "trained", stages.TRAINED, description):
            settings, turns = self.practising.for_loop(self.studying.seed), self.practising.turns
            rows = learning.train(TacticPolicy.open(out / "fitted"), task, out / "trained", settings, turns)
        return {
            "played_theorems": len(task.prompts()),
            "iterations": len(rows),
            "last_pass_rate": rows[-1]["pass_rate"],
        }


def studied(data: Path, count: int) -> list[Problem]:
    """The problems of an extracted folder to learn from. Long proofs come first, since the search needs help there."""

    def share(problem: Problem) -> float:
        is_short = problem.proof[len(problem.statement) :].strip().count("\n") < 2
        return ONE_LINE_SHARE if is_short else 1 - ONE_LINE_SHARE

    return chosen(data / "train.jsonl", count, share)


def chosen(path: Path, count: int, share: Callable[[Problem], float] = lambda _: 1) -> list[Problem]:
    """Extracted problems, evenly from their files. No seed changes them, so that runs can share their lessons.

    Within a file, the problems that have one `share` are drawn as often as that says.
    """
    problems, taken = read_problems(path), Counter[tuple[str | None, float]]()
    turns: dict[str, tuple[float, bytes]] = {}
    for problem in sorted(problems, key=lambda one: _digest(one.id)):
        require(problem.place, f"{path}: {problem.id} is no place in a file, as those of `plpo extract` are")
        kind = problem.home, share(problem)
        taken[kind] += 1
        turns[problem.id] = taken[kind] / share(problem), _digest(problem.id)
    kept = set(sorted(turns, key=turns.__getitem__)[:count])
    return [replace(problem, background=()) for problem in problems if problem.id in kept]


def _enough(modules: dict[str, Path], theorems: int) -> tuple[str, ...]:
    """Modules that have about so many theorems, by their keywords."""
    taken, count = list[str](), 0
    for module in sorted(
        modules, key=lambda name: (modules[name].stat().st_size > LARGEST_FILE, _digest(name))
    ):
        if count < theorems and (found := len(theorems_in(read_source(modules[module])))):
            taken, count = [*taken, module], count + found
    return tuple(sorted(taken))


def _digest(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()
