"""Each contest gives this project and its peers the same job, and compares them. A higher ratio is better."""

import logging
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from experiments.benchmarks.speed import lemmas, theorems, traffic, verdicts, workloads
from experiments.benchmarks.speed.jobs import Language
from experiments.benchmarks.speed.referee import OURS, Contender, Ratio, Referee, against, in_memory
from plpo_jax import models
from plpo_jax.runs import tuning

log = logging.getLogger(__name__)

SHAPES = Path(models.__file__).parent / "shapes"
EXPANSIONS = 16
TRAINERS = {
    "TRL": ("peers.trl_grpo:iterate", "torch"),
    "TRL with vLLM": ("peers.trl_grpo:with_vllm", "vllm"),
    "Tunix": ("peers.tunix_grpo:iterate", "tunix"),
}
SAMPLERS = {
    "vLLM compiled": ("peers.vllm_cpu:compiled", "vllm"),
    "vLLM": ("peers.vllm_cpu:sample", "vllm"),
    "transformers": ("peers.pytorch:sample", "torch"),
}
REAL = {8: 2, 32: 1}
"""For each size of group, the prompts in an iteration on real text. The peers take minutes for these few."""
PRECISIONS = ["bfloat16", "float32"] if tuning.has_bfloat16() else ["float32"]
"""Those that peers are tried with. Without the instructions, PyTorch's bfloat16 products are far slower."""
FLAGS: tuple[dict[str, Any], ...] = (
    {"dtype": "float32" if tuning.has_bfloat16() else "bfloat16"},
    {"remat": True},
    {"micro_batch_tokens": 1024},
    {"micro_batch_tokens": 4096},
    {"sample_batch": 16},
)
"""What the defaults are compared with."""


@dataclass
class Contests:
    """Each public method runs one contest, and gives its ratios."""

    referee: Referee
    repeats: int
    gpu: bool
    repl: Path | None
    mptp: Path | None
    text: Path
    """The folder of `theorems`."""

    def sweep(self) -> Iterator[Ratio]:
        """Only finds the peers' best settings, which the iterations would otherwise do."""
        self._trainers(self._words().only("equal", "mixed"))
        self._trainers(self._real(8))
        yield from ()

    def iteration(self) -> Iterator[Ratio]:
        """A whole iteration of RL on random words. No peer skips a group that fails, so they run one case."""
        job = self._words()
        ours = Contender("language:iterate", job.only("equal", "mixed", "failing"))
        rounds = self.referee.alternate(
            "iteration", {OURS: ours} | self._trainers(job.only("equal", "mixed"))
        )
        yield against("Iteration", rounds, 2.5, "mixed")
        yield in_memory("Iteration", rounds)
        yield against("Iteration, half the groups failing", rounds, 3, "failing", "mixed")

    def real_iteration(self) -> Iterator[Ratio]:
        """The same on real text."""
        for group, count in REAL.items():
            job, name = self._real(group).first(count), f"Iteration on real text, groups of {group}"
            peers = self._trainers(job)
            rounds = self.referee.alternate(
                f"real-{group}", {OURS: Contender("language:iterate", job)} | peers
            )
            yield against(name, rounds, 4, "real")
            yield in_memory(name, rounds)

    def defaults(self) -> Iterator[Ratio]:
        """An iteration on real text with the defaults, against the best of a few other flags."""
        job = self._real(8).first(4)
        flagged = {" ".join(f"{k}={v}" for k, v in flags.items()) or OURS: flags for flags in ({}, *FLAGS)}
        results = {
            name: self.referee.run(
                "defaults", name, Contender("language:iterate", replace(job, settings=flags))
            )
            for name, flags in flagged.items()
        }
        yield against("Defaults, against the best flags", [results], 1 / 1.1, "real")

    def update(self) -> Iterator[Ratio]:
        """An update, against the machine's rate of matrix products, and on a GPU against `transformers`."""
        job = self._words().only(case := "uneven" if self.gpu else "equal")
        for flags in [dict[str, Any](), {"dtype": "float32"}][: 1 if self.gpu else len(PRECISIONS)]:
            ours = self.referee.run(
                "update", OURS, Contender("language:update", replace(job, settings=flags))
            )
            rates, limit = [ours.counts["flop"] / s for s in ours.seconds[case][1:]], ours.counts["rate"]
            detail = f"{statistics.median(rates) / 1e9:,.0f} GFLOP/s of {limit / 1e9:,.0f}; {ours.settings}"
            name = f"Update{' in float32' * bool(flags)}, share of the matrix rate"
            yield Ratio(name, [rate / limit for rate in rates], 0.45 if self.gpu else 0.65, detail)
        if self.gpu:
            peer = self.referee.run("update", "transformers", Contender("peers.pytorch:update", job, "torch"))
            yield against("Update", [{OURS: ours, "transformers": peer}], 1.5, case)

    def sampling(self) -> Iterator[Ratio]:
        """Sampling after random words, against `transformers`, and on a CPU against vLLM."""
        job = self._words()
        rounds = self.referee.alternate("sampling", self._samplers(job, "transformers" if self.gpu else ""))
        for case in job.lengths:
            yield against(f"Sampling, {case} lengths", rounds, 3 if self.gpu else 1.1, case)
        yield in_memory("Sampling", rounds)

    def real_sampling(self) -> Iterator[Ratio]:
        """Sampling proofs, against vLLM with its prefix cache."""
        small, large = map(self._real, REAL)
        for job in small, large:
            name = f"Sampling proofs, groups of {job.group}"
            rounds = self.referee.alternate(f"proofs-{job.group}", self._samplers(job, "vLLM compiled"))
            yield against(name, rounds, 2, "real")
            yield in_memory(name, rounds)

    def traffic(self) -> Iterator[Ratio]:
        """The least bytes that a decoding step could move, over those that its compiled programs do."""
        for shape in sorted(SHAPES.iterdir()):
            moved = traffic.of_step(shape)
            detail = "; ".join(f"{name} {size / 1e9:.2f} GB" for name, size in moved._asdict().items())
            yield Ratio(
                f"Bytes of a decoding step, {shape.name}", [moved.least / moved.paged], 1 / 1.3, detail
            )

    def memory(self) -> Iterator[Ratio]:
        """Whether an update's memory grows more slowly than its tokens."""
        counts = self.referee.run("memory", OURS, Contender("language:memory", self._words())).counts
        sizes = {int(tokens): size for tokens, size in counts.items()}
        short, long = min(sizes), max(sizes)
        detail = "; ".join(f"{size / 1e9:.2f} GB at {tokens:,}" for tokens, size in sizes.items())
        growth = long / short / (sizes[long] / sizes[short])
        yield Ratio("Update, growth of tokens over that of memory", [growth], 1, detail)

    def lean(self) -> Iterator[Ratio]:
        """Verdicts, against the REPL and against a process for each proof."""
        log.info("Lean")
        rounds = [verdicts.rates(self.repl) for _ in range(self.referee.rounds)]
        ours = statistics.median(rates.ours for rates in rounds)
        for name, peer, target in (("the REPL", "repl", 1.2), ("a process a proof", "process", 25)):
            if getattr(rounds[0], peer):
                ratios = [rates.ours / getattr(rates, peer) for rates in rounds]
                detail = f"{ours:.1f} a CPU second; {statistics.median(getattr(r, peer) for r in rounds):.1f}"
                yield Ratio(f"Verdicts on generated proofs, against {name}", ratios, target, detail)

    def real_lean(self) -> Iterator[Ratio]:
        """Verdicts on the fine-tuned model's groups of 32, against the REPL."""
        if not self.repl:
            return
        groups = theorems.answers(self.text, 16)
        rounds = [verdicts.group_rates(groups, self.repl) for _ in range(self.referee.rounds)]
        ours, repl = statistics.median(r.ours for r in rounds), statistics.median(r.repl for r in rounds)
        detail = f"{ours:.1f} a CPU second; the REPL {repl:.1f}; {rounds[0].disagreements} verdicts differ"
        yield Ratio("Verdicts on real groups", [one.ours / one.repl for one in rounds], 2.5, detail)

    def lemmas(self) -> Iterator[Ratio]:
        """UCT's own share of the CPU time, and the network's training against PyTorch Geometric."""
        log.info("UCT")
        trees, prover, own, provers = lemmas.search(EXPANSIONS)
        detail = f"{own / provers:.0%} on top of {provers:.1f} s in {prover}"
        yield Ratio("UCT, the prover's share of the CPU time", [provers / (own + provers)], 1 / 1.15, detail)
        jobs = {"train": ("The lemma network", lemmas.graphs(trees, 5 * self.repeats))}
        if self.mptp:
            jobs["train_premises"] = "The premise network", lemmas.shortlists(self.mptp, 5 * self.repeats)
        for function, (name, job) in jobs.items():
            ours, peer = (
                Contender(f"lemmas:{function}", job),
                Contender(f"peers.geometric:{function}", job, "torch"),
            )
            rounds = self.referee.alternate(function, {OURS: ours, "PyTorch Geometric": peer})
            assert len({result.counts["parameters"] for result in rounds[0].values()}) == 1, (
                "the networks differ"
            )
            yield against(name, rounds, 1.5, "epoch")
            yield in_memory(name, rounds)

    def _words(self) -> Language:
        return (
            workloads.on_gpu(SHAPES / "qwen2.5-1.5b", self.repeats)
            if self.gpu
            else workloads.on_cpu(self.repeats)
        )

    def _real(self, group: int) -> Language:
        return workloads.real(self.text, self.repeats, group)

    def _samplers(self, job: Language, only: str) -> dict[str, Contender]:
        """`transformers` decodes every row until the last ends, so one timed run of it is long enough."""
        return {OURS: Contender("language:sample", job)} | {
            name: Contender(function, replace(job, repeats=1) if name == "transformers" else job, environment)
            for name, (function, environment) in SAMPLERS.items()
            if only in ("", name)
        }

    def _trainers(self, job: Language) -> dict[str, Contender]:
        """Each with the precision and the micro-batch, in responses, that were its quickest on a part of the job."""
        words, contenders = self._words().only("equal", "mixed"), {}
        for name, (function, environment) in TRAINERS.items():
            trainer = name.split()[0]
            part = words.first(4 if trainer == "TRL" else 2)
            trial = Contender(TRAINERS[trainer][0], part, TRAINERS[trainer][1])
            # Two groups at a time are no quicker for Tunix, and ask for more than 20 GB on the whole job.
            micro = [4, 2, 8, 16] if trainer == "TRL" else [8]
            best = self.referee.best(trainer, trial, {"dtype": PRECISIONS, "micro": micro})
            if job.natural:  # Tunix takes no less than a group
                choices = {"dtype": [best["dtype"]], "micro": [2, 1, 4] if trainer == "TRL" else [8]}
                best = self.referee.best(
                    f"{trainer} real", trial._replace(job=self._real(8).first(1)), choices
                )
            contenders[name] = Contender(function, replace(job, settings=best, repeats=1), environment)
        return contenders
