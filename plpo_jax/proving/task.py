"""The Lean task: a reward of 1 for a proof that passes every check, and 0 for anything else."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.response import find_code, has_complete_code
from lean_bridge.tactics import count_tactics
from lean_bridge.verdict import Reason
from plpo_jax.proving import conditions
from plpo_jax.proving.prompts import Format
from plpo_jax.proving.settings import RepairRule
from plpo_jax.task import BadPrompt, Prompt, Replacement, Response, Score, Task


class LeanTask(Task):
    def __init__(
        self, problems: Sequence[Problem], pool: LeanPool, form: Format, *, repair: RepairRule = "off"
    ) -> None:
        self._problems, self._pool, self._format, self._rule = problems, pool, form, repair
        self.concurrency = pool.size

    def prompts(self) -> Sequence[Prompt]:
        return _Prompts(self._problems, self._format)

    def score(self, prompt: Prompt, responses: Sequence[Response]) -> list[Score]:
        statement = self._pool.check_problem(prompt.data)
        if statement.reason == Reason.BAD_PROBLEM:
            raise BadPrompt(
                "; ".join(error.text for error in statement.errors[:1]) or "it does not elaborate"
            )
        scores = {response: self._judge(prompt.data, response) for response in dict.fromkeys(responses)}
        return [scores[response] for response in responses]

    def repair(
        self, prompt: Prompt, responses: Sequence[Response], scores: Sequence[Score], seed: int
    ) -> list[Score]:
        if self._rule == "off":
            return list(scores)
        nothing = {"repairs_tried": 0, "repairs_found": 0}
        results = {
            r: replace(s, counts={**s.counts, **nothing}) for r, s in zip(responses, scores, strict=True)
        }
        if conditions.worth_trying(self._rule, [score.solved for score in scores]):
            for index, (response, score) in enumerate(results.items()):
                if not score.solved:
                    results[response] = self._mend(prompt.data, response, score, seed + index)
        return [results[response] for response in responses]

    def _answer(self, problem: Problem, response: Response) -> str | None:
        """A truncated response is judged only if it had closed a block of code by then."""
        answer = self._format.answer(problem, response.text, truncated=response.truncated)
        return None if response.truncated and not has_complete_code(answer) else answer

    def _judge(self, problem: Problem, response: Response) -> Score:
        answer = self._answer(problem, response)
        if answer is None:
            return Score(0.0, notes={"reason": "truncated", "messages": []}, counts={"reason/truncated": 1})
        verdict = self._pool.verify(problem, answer)
        notes = {"reason": str(verdict.reason), "messages": [asdict(message) for message in verdict.messages]}
        counts = {f"reason/{verdict.reason}": 1}
        if verdict.proved and (block := find_code(answer)):
            counts |= {f"tactic/{name}": count for name, count in count_tactics(block.code).items()}
        return Score(float(verdict.proved), notes=notes, counts=counts)

    def _mend(self, problem: Problem, response: Response, score: Score, seed: int) -> Score:
        answer = self._answer(problem, response)
        if answer is None or score.notes["reason"] == Reason.NO_CODE:
            return score
        repair = self._pool.repair(problem, answer, seed)
        counts = {**score.counts, "repairs_tried": 1, "repairs_found": int(repair.repaired)}
        notes = {**score.notes, "repair": {k: v for k, v in asdict(repair).items() if k != "response"}}
        text = self._format.rewrite(problem, response.text, repair.response)
        if text is None or not conditions.usable(self._rule, repair):
            return replace(score, counts=counts, notes=notes)
        counts |= Counter(f"repair_tactic/{tactic}" for tactic in repair.tactics)
        return replace(score, replacement=Replacement(text, 1.0), counts=counts, notes=notes)


class _Prompts(Sequence[Prompt]):
    """Formats a problem when it is drawn, since there may be millions."""

    def __init__(self, problems: Sequence[Problem], form: Format) -> None:
        self._problems, self._format = problems, form

    def __len__(self) -> int:
        return len(self._problems)

    def __getitem__(self, index: Any) -> Any:
        return self._format.prompt(self._problems[index])
