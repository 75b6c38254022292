"""How a problem is put to a model, and how the model's text becomes a response that holds the theorem."""

import re
from dataclasses import dataclass
from string import Template

from lean_bridge.problem import Problem
from lean_bridge.response import fenced, find_code, has_complete_code
from plpo_jax.errors import require
from plpo_jax.proving.settings import Prompting, Style
from plpo_jax.task import Prompt, Response

OPEN, CLOSE = "```lean4\n", "\n```"

_COMMENT_THEN_TACTICS = re.compile(
    r"\s*(?>--[^\n\w]*\w.*?\n|/-[^\w/]*\w.*?-/)\s*[^\s`](?>.*?```)\s*", re.DOTALL
)
_CODE = OPEN + "$header$informal$statement"
TEMPLATES: dict[Style, str] = {
    "whole-proof": f"Replace the sorry with a proof, and give the whole theorem in Lean 4.\n\n{_CODE}\n  sorry{CLOSE}",
    "reasoning": (
        "Prove this theorem in Lean 4. First reason step by step. "
        f"Then end your answer with a lean4 code block that holds the whole theorem.\n\n{_CODE}\n  sorry{CLOSE}"
    ),
    "completion": _CODE,
}


@dataclass(frozen=True)
class Format:
    style: Style
    template: str

    def prompt(self, problem: Problem) -> Prompt:
        words = _for_comment(problem.informal)
        informal = f"/-- {words} -/\n" if words else ""
        text = Template(self.template).substitute(
            header=problem.header, informal=informal, statement=problem.statement
        )
        subject = " ".join(problem.statement.split())
        return Prompt(problem.id, text, problem, chat=self.style != "completion", subject=subject)

    def judged(self, problem: Problem, response: Response) -> str | None:
        """The response's answer. A truncated response has one only if it had closed a block of code by then."""
        answer = self.answer(problem, response.text, truncated=response.truncated)
        return None if response.truncated and not has_complete_code(answer) else answer

    def has_reasoning(self, text: str) -> bool:
        """T-RL's template: reasoning, then a final Lean block. A completion reasons in an opening comment."""
        if self.style == "completion":
            return bool(_COMMENT_THEN_TACTICS.fullmatch(text))
        block = find_code(text)
        if not (block and block.closed):
            return False
        before, after = text[: block.start].partition("```")[0], text[block.end :]
        return bool(re.search(r"\w", before)) and not after.lstrip("`").strip()

    def answer(self, problem: Problem, text: str, *, truncated: bool) -> str:
        """The text to be judged. A completion is given the code that it continues, and ends at its first fence."""
        if self.style != "completion":
            return text
        proof, fence, _ = text.partition("```")
        return OPEN + problem.statement + proof + (CLOSE if fence or not truncated else "")

    def rewrite(self, problem: Problem, text: str, answer: str) -> str | None:
        """The inverse of `answer`: `text` as it would be for this answer. None if no completion gives it."""
        if self.style != "completion":
            return answer
        if not answer.startswith(OPEN + problem.statement):
            return None
        old, fence, rest = text.partition("```")
        proof = answer.removeprefix(OPEN + problem.statement).partition("```")[0]
        return proof.rstrip() + old[len(old.rstrip()) :] + fence + rest

    def reference(self, problem: Problem) -> str | None:
        """The text to fine-tune on. None if there is no proof, or it does not continue the statement."""
        if not problem.proof:
            return None
        if self.style != "completion":
            return (f"{problem.reasoning}\n\n" if problem.reasoning else "") + fenced(problem.proof)
        if not problem.proof.startswith(problem.statement):
            return None
        comment = f"\n  /- {_for_comment(problem.reasoning)} -/" if problem.reasoning else ""
        return comment + problem.proof.removeprefix(problem.statement) + CLOSE


def _for_comment(words: str) -> str:
    """A comment's end inside the words would let the rest of them pass for code."""
    return re.sub(r"(?<=-)(?=/)|(?<=/)(?=-)", " ", words.strip())


def choose_format(settings: Prompting, *, has_chat_template: bool) -> Format:
    default: Style = "whole-proof" if has_chat_template else "completion"
    style = default if settings.prompt_style == "auto" else settings.prompt_style
    template = Template(settings.prompt_template or TEMPLATES[style])
    require(
        template.is_valid() and set(template.get_identifiers()) <= {"header", "informal", "statement"},
        "--prompt-template may hold only $header, $informal and $statement; write $$ for a dollar sign",
    )
    require(
        style != "completion" or template.template.endswith(("$statement", "${statement}")),
        "in the completion style, --prompt-template must end with $statement",
    )
    return Format(style, template.template)
