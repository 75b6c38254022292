"""The Lean task: the reward is for a proof of the problem's own statement that passes every check."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.response import find_code, without_dropped
from lean_bridge.verdict import Message, Reason
from plpo_jax.evaluation import figures, summary
from plpo_jax.proving import conditions, feedback, results
from plpo_jax.proving.loops import is_looping
from plpo_jax.proving.prompts import Format
from plpo_jax.proving.settings import RepairRule, Rewards
from plpo_jax.runs.records import Row
from plpo_jax.task import BadPrompt, Prompt, Replacement, Response, Score, Task

GROUPS = 64
"""The most that are scored at once. A group stays on one worker, unless the pool has more than this."""


class LeanTask(Task):
    """Proving theorems, with Lean's verdict as the reward.

    Args:
        problems: What to prove.
        pool: The judge. The caller closes it.
        form: How a problem is put to the model.
        repair: Which repaired proofs are offered in place of their originals.
        rewards: What a proof and a well-formed response earn.
        fits: Whether a prompt is within the limit, which Lean's feedback is cut to.
        turns: The most attempts in an episode. Each after the first has seen Lean's errors on the one before.
        all_errors: Whether a score notes all of Lean's errors. Otherwise it has the first line of the first, which
            is faster and gives the same reward. Episodes, and a subclass that reviews its scores, always get all.
    """

    def __init__(
        self,
        problems: Sequence[Problem],
        pool: LeanPool,
        form: Format,
        *,
        repair: RepairRule = "off",
        rewards: Rewards | None = None,
        fits: Callable[[Prompt], bool] = lambda _: True,
        turns: int = 1,
        all_errors: bool = True,
    ) -> None:
        self.turns = turns
        self._all_errors = all_errors or turns > 1 or type(self).review is not Task.review
        self.pool, self.format, self.fits, self.concurrency = pool, form, fits, min(pool.size, GROUPS)
        self._problems, self._rule, self._rewards = problems, repair, rewards or Rewards()

    def prompts(self) -> Sequence[Prompt]:
        """One for each problem, formatted when it is read."""
        return _Prompts(self._problems, self.format)

    def score(self, prompt: Prompt, responses: Sequence[Response]) -> list[Score]:
        """Lean judges each distinct response once."""
        statement = self.pool.check_problem(prompt.data)
        if statement.reason == Reason.BAD_PROBLEM:
            raise BadPrompt(
                "; ".join(error.text for error in statement.errors[:1]) or "it does not elaborate"
            )
        scores = self._each({response: partial(self._judge, prompt.data, response) for response in responses})
        return [scores[response] for response in responses]

    def reply(self, prompt: Prompt, response: Response, seed: int) -> str | None:
        """Lean's errors on a wrong proof. A right one ends the episode."""
        (score,) = self.score(prompt, [response])
        if score.solved:
            return None
        messages, ending = self._messages(prompt.data, response, score), self.format.reopening(prompt.data)
        return feedback.correction(messages, ending, lambda text: self.fits(prompt.after(response, text)))

    def repair(
        self, prompt: Prompt, responses: Sequence[Response], scores: Sequence[Score], seed: int
    ) -> list[Score]:
        """Offers ProofAug's repairs of the failures, where the rule allows."""
        if self._rule == "off":
            return list(scores)
        nothing = {"repairs_tried": 0, "repairs_found": 0}
        mended = {
            r: replace(s, counts={**s.counts, **nothing}) for r, s in zip(responses, scores, strict=True)
        }
        if conditions.worth_trying(self._rule, [score.solved for score in scores]):
            mended |= self._each(
                {
                    response: partial(self._mend, prompt.data, response, score, seed + index)
                    for index, (response, score) in enumerate(mended.items())
                    if not score.solved
                }
            )
        return [mended[response] for response in responses]

    def revise(self, prompt: Prompt, response: Response, score: Score) -> Prompt | None:
        """The failed code and Lean's errors, before the problem's own prompt."""
        block = find_code(self.format.judged(prompt.data, response) or "")
        messages = self._messages(prompt.data, response, score)
        return feedback.revision(self.format, prompt.data, block.code, messages, self.fits) if block else None

    def report(self, prompts: Sequence[Prompt], rows: Sequence[Row], out: Path | None) -> Row:
        """Writes each proved theorem, and gives the figures of tactics and of `native_decide`."""
        proofs = {row["index"]: text for row in reversed(rows) if (text := summary.solution(row)) is not None}
        for index, text in proofs.items():
            problem = prompts[index].data
            answer = self.format.answer(problem, text, truncated=False)
            if out and (block := find_code(answer)) and (verdict := self.pool.verify(problem, answer)).proved:
                # What the verifier dropped could fail, or run, when the file is opened.
                code = without_dropped(block.code, verdict)
                results.write_theorem(out / "proofs", index + 1, problem, code, self.pool.settings.heartbeats)
        count, rates = results.native_figures(rows)
        estimated = figures.estimate({**results.tactic_figures(rows), **rates}, rows, rates=rates)
        return estimated | {"native_decide": count, "tactics": results.histogram(rows)}

    def _each(self, jobs: dict[Response, Callable[[], Score]]) -> dict[Response, Score]:
        with ThreadPoolExecutor(-(-self.pool.size // GROUPS)) as threads:
            return dict(zip(jobs, threads.map(operator.call, jobs.values()), strict=True))

    def _messages(self, problem: Problem, response: Response, score: Score) -> Sequence[Message]:
        """All of Lean's, even if the score has only the first error."""
        answer = None if self._all_errors else self.format.judged(problem, response)
        if answer is None:
            return [Message(**message) for message in score.notes["messages"]]
        return self.pool.verify(problem, answer).messages

    def _reward(self, text: str, *, proved: bool) -> float:
        rewards = self._rewards
        return rewards.accuracy_reward * proved + rewards.template_reward * self.format.has_reasoning(text)

    def _judge(self, problem: Problem, response: Response) -> Score:
        answer, proved = self.format.judged(problem, response), False
        notes: dict[str, Any] = {"reason": "truncated", "messages": []}
        if answer is not None:
            verdict = self.pool.verify(problem, answer, all_errors=self._all_errors)
            if verdict.reason == Reason.BAD_PROBLEM:  # it elaborated a moment ago, on another worker
                raise BadPrompt("; ".join(error.text for error in verdict.errors[:1]))
            proved, block = verdict.proved, find_code(answer)
            notes = {"reason": str(verdict.reason), "messages": [asdict(m) for m in verdict.messages]}
            notes |= {"tactics": results.tactics_in(block.code)} if block else {}
            notes |= {"needs_native": True} if verdict.needs_native else {}
        if not proved and is_looping(response.text):
            notes["reason"] = "looping"
        counts = {f"tactic/{name}": count for name, count in notes["tactics"].items()} if proved else {}
        counts[f"reason/{notes['reason']}"] = 1
        return Score(self._reward(response.text, proved=proved), notes=notes, counts=counts, success=proved)

    def _mend(self, problem: Problem, response: Response, score: Score, seed: int) -> Score:
        answer = self.format.judged(problem, response)
        if answer is None or not find_code(answer):
            return score
        repair = self.pool.repair(problem, answer, seed)
        counts = {**score.counts, "repairs_tried": 1, "repairs_found": int(repair.repaired)}
        notes = {**score.notes, "repair": {k: v for k, v in asdict(repair).items() if k != "response"}}
        text = self.format.rewrite(problem, response.text, repair.response)
        if text is None or not conditions.usable(self._rule, repair):
            return replace(score, counts=counts, notes=notes)
        counts |= Counter(f"repair_tactic/{tactic}" for tactic in repair.tactics)
        replacement = Replacement(text, self._reward(text, proved=True))
        return replace(score, replacement=replacement, counts=counts, notes=notes)


class _Prompts(Sequence[Prompt]):
    """Formats a problem when it is drawn, since there may be millions."""

    def __init__(self, problems: Sequence[Problem], form: Format) -> None:
        self._problems, self._format = problems, form

    def __len__(self) -> int:
        return len(self._problems)

    def __getitem__(self, index: Any) -> Any:
        return self._format.prompt(self._problems[index])
