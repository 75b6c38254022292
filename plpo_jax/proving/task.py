"""The Lean task: a reward of 1 for a proof that passes every check, and 0 for anything else."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.response import has_complete_code
from lean_bridge.verdict import Reason
from plpo_jax.proving.prompts import Format
from plpo_jax.task import BadPrompt, Prompt, Response, Score, Task


class LeanTask(Task):
    def __init__(
        self, problems: Sequence[Problem], pool: LeanPool, form: Format, *, repair: str = "off"
    ) -> None:
        self._problems, self._pool, self._format, self._repair = problems, pool, form, repair
        self.concurrency = pool.size

    def prompts(self) -> Sequence[Prompt]:
        return _Prompts(self._problems, self._format)

    def score(self, prompt: Prompt, responses: Sequence[Response]) -> list[Score]:
        statement = self._pool.check_problem(prompt.data)
        if statement.reason == Reason.BAD_PROBLEM:
            raise BadPrompt(
                "; ".join(message.text for message in statement.messages[:1]) or "it does not elaborate"
            )
        scores = {response: self._judge(prompt.data, response) for response in dict.fromkeys(responses)}
        return [scores[response] for response in responses]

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
        return Score(float(verdict.proved), notes=notes, counts={f"reason/{verdict.reason}": 1})


class _Prompts(Sequence[Prompt]):
    """Formats a problem when it is drawn, since there may be millions."""

    def __init__(self, problems: Sequence[Problem], form: Format) -> None:
        self._problems, self._format = problems, form

    def __len__(self) -> int:
        return len(self._problems)

    def __getitem__(self, index: Any) -> Any:
        return self._format.prompt(self._problems[index])
