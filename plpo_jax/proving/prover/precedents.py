"""What the theorems that resemble a goal have to teach: their proofs, their tactics and the lemmas that they cite."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from lean_bridge import lexing
from lean_bridge.development.background import features, likeness, without_comments
from lean_bridge.development.document import Known
from lean_bridge.goals import Goal, Goals
from lean_bridge.goals.authors import TERMINATION
from lean_bridge.outline import Block, bare_block, walk
from lean_bridge.reading.proofs import as_tactics
from lean_bridge.reading.theorems import signature_of, theorems_in

CANDIDATES, KEPT = 60, 20
"""How many theorems Lean ranks by their types, and how many are left once their texts are compared too."""

RECENT_CHARACTERS, MOST_RECENT = 20_000, 60
"""How far back a name is counted as recent, and how many of those are looked up."""

_NAME = re.compile(r"(?<![\w.'])[^\W\d][\w'?!]*(?:\.[^\W\d][\w'?!]*)*")
_PART = re.compile(r"[^\W_]+[?!']*")
_SYMBOL = re.compile(r"[^\W_]+[?!']*|[^\w\s]+")
_WORD = re.compile(r"[^\W\d][\w'?!]*")
_LISTING = re.compile(r"((simp_all|simpa?|grind|rw)(?: only)?) \[([^\[\]]*)\]([^\[\]]*)")
_ITEM = re.compile(r"(?:[^,(⟨]|\([^)]*\)|⟨[^⟩]*⟩)+")
_ARMS = re.compile(r"\s+with\b.*", re.DOTALL)


class Context(NamedTuple):
    """What surrounds a goal."""

    name: str
    """Of the declaration, in full."""
    statement: str
    """Of the theorem, if there is one."""
    before: str
    """The text of the file or the header up to there."""
    text_of: Callable[[Known], str]
    """A visible declaration as its author wrote it, or nothing."""


class Borrowed(NamedTuple):
    """An earlier theorem's proof, to try on this goal."""

    tactics: str
    weight: float
    """From 0 to 1: how like the goal its theorem is."""
    recursive: bool = False
    """Whether it cites the theorem being proved, which only the whole declaration can."""


@dataclass
class Precedents:
    """What the earlier theorems that are most like a goal suggest for it."""

    proofs: list[Borrowed] = field(default_factory=list)
    openings: Counter[str] = field(default_factory=Counter)
    """The tactics that those proofs begin with, by weight."""
    steps: Counter[str] = field(default_factory=Counter)
    """All of their tactics."""
    lemmas: Counter[Known] = field(default_factory=Counter)
    """The theorems themselves, and the theorems and definitions that they cite."""
    cited: Counter[Known] = field(default_factory=Counter)
    """Only what they cite."""
    pairs: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Each tactic with the one that comes next."""


def precedents(context: Context, goals: Goals, goal: Goal) -> Precedents:
    """From the file so far and from its imports."""
    own, scored = _after_modifiers(context.statement), []
    wanted = features(own)
    for known, _, of_goal, of_own in goals.premises(goal, CANDIDATES):
        text = without_comments(context.text_of(known))
        for theorem in theorems_in(text)[:1]:
            signature = signature_of(theorem.statement)
            alike = (
                (of_goal * of_own) ** 0.5
                + likeness(wanted, features(signature))
                + 0.15 * (known.module is None)
            )
            scored.append((alike / 2, known, signature, text[theorem.start + len(signature) :]))
    scored.sort(key=lambda entry: -entry[0])

    found = Precedents()
    for rank, (alike, known, signature, body) in enumerate(scored[:KEPT]):
        weight, tactics = min(1, alike) / (1 + rank / 2), as_tactics(TERMINATION.split(body)[0])
        found.lemmas[known] += weight  # type: ignore[assignment]
        forms = list(dict.fromkeys([_adapted(tactics, signature, own), tactics]))
        names = sorted({part for form in forms for part in _names(form)})
        for cited in goals.resolve(goal, known.name.rpartition(".")[0], names):
            found.lemmas[cited] += weight * (cited != known)  # type: ignore[assignment]
            found.cited[cited] += weight * (cited != known)  # type: ignore[assignment]
        for form in forms:
            recursive = bool(own) and _declared(own) in _NAME.findall(form)
            found.proofs.append(Borrowed(form, weight / len(forms) ** 0.5, recursive))
            _count_steps(form, weight / len(forms), found)
    return found


def recent(context: Context, goals: Goals, goal: Goal) -> dict[Known, float]:
    """The theorems and definitions that the text before the goal names. A mention counts the more, the nearer it is."""
    text, weights = lexing.mask(context.before)[-RECENT_CHARACTERS:], Counter[str]()
    for mention in _NAME.finditer(text):
        if len(mention[0]) > 2:
            weights[mention[0]] += 1 / (1 + (len(text) - mention.start()) / 1000)  # type: ignore[assignment]
    names = [name for name, _ in weights.most_common(3 * MOST_RECENT)]
    short = Counter[str]()
    for name, weight in weights.items():
        short[name.rpartition(".")[2]] += weight
    found = goals.resolve(goal, context.name.rpartition(".")[0], names)
    worth = Counter({known: short[known.name.rpartition(".")[2]] for known in found})
    return dict(worth.most_common(MOST_RECENT))


def words(text: str) -> list[str]:
    """Its identifiers, with dotted names in their parts."""
    return _WORD.findall(text)


def fitted(tactic: str, lemmas: Set[str], hypotheses: Set[str]) -> str:
    """A borrowed tactic, without what its list names that is not here. `simp` gets the hypotheses in place of that.

    `lemmas` has the last part of each visible name. One of them loses only its arguments.
    """
    if not (found := _LISTING.fullmatch(tactic)):
        return tactic
    items, kept = [item.strip() for item in _ITEM.findall(found[3])], []
    for item in items:
        names = list(_NAME.finditer(item))
        here = [
            one[0].rpartition(".")[2] in lemmas or one[0].partition(".")[0] in hypotheses for one in names
        ]
        if all(here):
            kept.append(item)
        elif here[0] and "(" not in item[: names[0].start()]:
            kept.append(item[: names[0].end()])
    if kept == items or (not kept and found[2] == "rw"):
        return tactic
    listed = ", ".join(dict.fromkeys(kept + ["*"] * (found[2] in ("simp", "simpa"))))
    return f"{found[1]}{f' [{listed}]' if listed else ''}{found[4]}"


def _after_modifiers(statement: str) -> str:
    found = theorems_in(statement)
    return statement[found[0].start :] if found else ""


def _declared(signature: str) -> str:
    return next(iter(_NAME.findall(signature)[1:]), "")


def _names(tactics: str) -> Iterator[str]:
    """Each dotted name, and each start and end of one: `h.trans`, like `foo.symm`, hides a lemma's name."""
    for name in _NAME.findall(lexing.code_of(tactics)):
        parts = name.split(".")
        yield from (name, parts[-1], ".".join(parts[:-1]) or name)


def _adapted(tactics: str, theirs: str, ours: str) -> str:
    """With each word changed as it is between the two statements: `min` to `max`, say, in `le_min_iff` too."""
    if not ours:
        return tactics
    old, new, changes = _SYMBOL.findall(theirs), _SYMBOL.findall(ours), dict[str, str]()
    for kind, start, stop, first, last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "replace" and stop - start == last - first:
            pairs = zip(old[start:stop], new[first:last], strict=True)
            changes = {
                one: other for one, other in pairs if _PART.match(one) and _PART.match(other)
            } | changes

    def change(name: re.Match[str]) -> str:
        if name[0] == _declared(theirs):
            return _declared(ours)
        return _PART.sub(lambda part: changes.get(part[0], part[0]), name[0])

    return _NAME.sub(change, tactics)


def _count_steps(tactics: str, weight: float, into: Precedents) -> None:
    root = bare_block(tactics)
    steps = dict.fromkeys(
        step for block in walk([root]) if not block.is_term for step in _steps(tactics, block)
    )
    into.steps.update(dict.fromkeys(steps, weight))
    into.openings.update(dict.fromkeys(list(steps)[:1], weight))
    into.pairs.update(dict.fromkeys(pairwise(steps), weight))


def _steps(tactics: str, block: Block) -> Iterator[str]:
    """A block's tactics of one line. Of an `induction` or a `cases` with arms, the part before them."""
    for step in block.steps:
        text = tactics[step.start : step.end]
        if text.startswith(("induction ", "cases ", "fun_induction ", "fun_cases ")):
            text = _ARMS.sub("", text)
        if (not step.blocks or "\n" not in text) and not text.startswith(("·", "case ", "next ", "|")):
            yield " ".join(text.split())
