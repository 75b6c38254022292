"""What a contender is asked and what it answers. Peers import this, so it needs only the standard library."""

import importlib
import os
import pickle
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[3]
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
MOST_BYTES = int(0.8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
"""For a contender on a CPU. Past this its allocations fail, before the machine has to end some process."""


@dataclass(frozen=True, kw_only=True)
class Language:
    """Work for a language model."""

    model: Path
    """A Hugging Face folder. If it has no weights they are random."""
    prompts: list[tuple[int, ...]]
    texts: list[str]
    """The prompts, for those that take no token ids."""
    lengths: dict[str, list[list[int]]]
    """For each case, the length of each response in each group."""
    repeats: int
    gpu: bool
    natural: bool = False
    """A response stops at its end token. Otherwise none does, and each has exactly the length given."""
    temperature: float = 1.0
    settings: dict[str, Any] = field(default_factory=dict)
    """A peer's `dtype` and `micro` batch, or this project's flags."""

    def first(self, count: int) -> "Language":
        """The same work on that many of its prompts."""
        lengths = {case: groups[:count] for case, groups in self.lengths.items()}
        return replace(self, prompts=self.prompts[:count], texts=self.texts[:count], lengths=lengths)

    def only(self, case: str, *names: str) -> "Language":
        """One of its cases, under each of these names or its own."""
        return replace(self, lengths=dict.fromkeys(names or [case], self.lengths[case]))

    @property
    def group(self) -> int:
        """Responses to each prompt."""
        return len(next(iter(self.lengths.values()))[0])

    @property
    def longest(self) -> int:
        """Tokens in the longest response of any case."""
        return max(max(group) for case in self.lengths.values() for group in case)

    def case_at(self, iteration: int) -> str:
        """In training, the first iteration warms up, and each case then has `repeats` in turn."""
        return list(self.lengths)[max(iteration - 1, 0) // self.repeats]

    @property
    def iterations(self) -> int:
        """Iterations of training in all, the warm-up included."""
        return 1 + len(self.lengths) * self.repeats

    def reward(self, iteration: int, text: str, sample: int) -> float:
        """Every other sample succeeds. In the case `failing`, every other group fails whole."""
        fails = self.case_at(iteration) == "failing" and self.texts.index(text) % 2
        return 0.0 if fails else float(sample % 2)

    def by_case(self, seconds: Sequence[float]) -> dict[str, list[float]]:
        """The iterations' times. Each case starts with the warm-up's."""
        assert len(seconds) == self.iterations, seconds
        return {
            case: [seconds[0], *(s for i, s in enumerate(seconds) if i and self.case_at(i) == case)]
            for case in self.lengths
        }


@dataclass
class Result:
    """What a contender measured."""

    seconds: dict[str, list[float]]
    """For each case. The first run compiles and warms up. There are none if the contender ran out of memory."""
    settings: str = ""
    counts: dict[str, float] = field(default_factory=dict)
    peak_gb: float = 0.0
    """The accelerator's if the contender gives it, and else the process's resident memory."""

    def median(self, case: str) -> float:
        """The case's median seconds, without the first run."""
        return statistics.median(self.seconds[case][1:])

    @property
    def compile_seconds(self) -> float:
        """What first runs took beyond the median. Cases that share a warm-up count it once."""
        firsts = {runs[0]: self.median(case) for case, runs in reversed(self.seconds.items())}
        return sum(max(first - median, 0) for first, median in firsts.items())


def repeat(work: Callable[[], object], repeats: int) -> list[float]:
    """The wall seconds of a first run, and of `repeats` more."""
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return seconds


def peak_gb() -> float:
    """This process's most resident memory. `getrusage` would start from the peak of its parent."""
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def fastest(products: dict[str, Callable[[], object]]) -> str:
    """The precision whose matrix product is quickest. Many CPUs are slower in bfloat16."""
    return min(products, key=lambda name: min(repeat(products[name], 5)))


def run(python: Path, function: str, job: Any, stem: Path) -> Result:
    """Calls `module:function` of this package on the job, in a new process. Its output goes to STEM.log."""
    asked, answered, log = (Path(f"{stem}{suffix}").absolute() for suffix in (".job", ".result", ".log"))
    asked.write_bytes(pickle.dumps(job))
    code = f"from {__package__} import jobs; jobs.serve()"
    environment = os.environ | OFFLINE | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    with log.open("w") as output:
        command = [str(python.absolute()), "-c", code, function, str(asked), str(answered)]
        if subprocess.run(command, cwd=ROOT, env=environment, stdout=output, stderr=output).returncode:
            starved = re.search("RESOURCE_EXHAUSTED|allocate memory|MemoryError", log.read_text())
            raise (MemoryError if starved else ChildProcessError)(f"{function} failed; see {log}")
    return pickle.loads(answered.read_bytes())


def serve() -> None:
    """The new process's side of `run`."""
    (module, function), asked, answered = sys.argv[1].split(":"), *map(Path, sys.argv[2:])
    job = pickle.loads(asked.read_bytes())
    if not getattr(job, "gpu", False):
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    result = getattr(importlib.import_module(f"{__package__}.{module}"), function)(job)
    result.peak_gb = result.peak_gb or peak_gb()
    answered.write_bytes(pickle.dumps(result))
