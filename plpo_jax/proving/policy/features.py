"""Facts and tactics as rows of numbers. Most describe how a thing fits the goal, so they hold for any name."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import log, log1p
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import rankdata

from plpo_jax.proving.policy.history import PENALTIES
from plpo_jax.proving.policy.situations import EXPOSE, Borrowing, Candidate, Situation, first_word
from plpo_jax.proving.prover.moves import Move
from plpo_jax.proving.prover.precedents import words

BUCKETS = 1 << 15
"""Words are hashed to this many numbers."""
WORDS, GENERAL = 7, 2
"""A row has so many. The first few say what kind of thing it is, and the others may give away its file."""
WIDTHS = {"facts": 63, "moves": 57}
"""The numbers in a row of each kind."""

_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LIST = re.compile(r"\[[^\]]*\]")
_KEYWORDS = {
    "at",
    "only",
    "using",
    "generalizing",
    "try",
    "simp_all",
    "grind",
    "simp",
    "cases",
    "assumption",
    "split",
}
_SIGNS = ("if ", "match ", "∃", "∀", "∧", "∨", "↔", "fun ", "¬")


class Rows(NamedTuple):
    """One for each thing to be scored. A batch has more axes in front."""

    numbers: Float[np.ndarray, "rows width"]
    words: Int[np.ndarray, "rows words"]
    guess: Float[np.ndarray, " rows"]
    """The score before any training. It is minus infinity in padding."""
    tried: Float[np.ndarray, "rows measures"]
    """How like it is to the moves that were already tried at the goal, as a `History` gives that."""

    def padded(self, count: int) -> "Rows":
        """With so many rows."""
        room = count - len(self.guess)
        numbers, known, tried = (np.pad(part, ((0, room), (0, 0))) for part in (*self[:2], self.tried))
        return Rows(numbers, known, np.pad(self.guess, (0, room), constant_values=-np.inf), tried)


def nothing(kind: str) -> Rows:
    """No rows of `facts` or of `moves`."""
    return _rows(kind, [], [], [], [])


def of_facts(situation: Situation) -> Rows:
    """A row for each of the situation's candidates."""
    view, (space, _, name) = situation.view, situation.name.rpartition(".")
    in_goal = frozenset().union(*map(_parts, view.constants))
    spans = [one.fact.theorem.span if one.fact.theorem else None for one in situation.candidates]
    latest = max((span[1] for span in spans if span), default=0)
    borrowed, in_target = _borrowed_names(situation), _parts(view.target)
    before, numbers, known = set(words(situation.previous)), [], []
    last_hypothesis = next((one for one in reversed(situation.candidates) if not one.fact.theorem), None)
    for one, span, ranks in zip(situation.candidates, spans, _ranks(situation.candidates), strict=True):
        fact, parts, kind = one.fact, _parts(one.word), one.kind
        home = fact.theorem.name.rpartition(".")[0] if fact.theorem else ""
        size, shared = len(parts) or 1, len(parts & _parts(name))
        numbers.append(
            [
                *_fit(one),
                *(fact.of_goal, fact.of_own, fact.of_left, log1p(fact.rarity) / 5, *ranks),
                *(min(fact.assumptions, 4) / 2, fact.is_equation),
                *(weight**0.5 for weight in (one.similar, one.cited, one.recent)),
                *(bool(span), 1 / (1 + (latest - span[1]) / 1000) if span else 0),
                *(len(parts & in_goal) / size, shared / size, shared / (len(_parts(name)) or 1), size / 4),
                *(one.word == name, home == space, home in view.constants, one.word in before),
                *(one.word.endswith("ih"), one is last_hypothesis),
                *(min(2, weight) ** 0.5 for weight in borrowed.get(one.word, Borrowing())),
                *(len(parts & in_target) / size, log1p(len(parts - in_goal - _parts(name)))),
                *(_is_shared(one.word, name, end) for end in (0, -1)),
            ]
        )
        last = "" if kind == "hypothesis" else one.word.rpartition("_")[2]
        crossed = f"{kind} on {view.head}", f"{kind} after {first_word(situation.previous)}"
        known.append(
            [f"kind {kind}", *reversed(crossed), f"last {last}", _common_name(one), *_goal_words(situation)]
        )
    return _rows("facts", _goal_numbers(situation), numbers, known, [-4.0] * len(numbers))


def of_moves(situation: Situation, chances: Sequence[float], moves: Sequence[Move]) -> Rows:
    """A row for each move. `chances` are those of the situation's candidates."""
    named: dict[str, tuple[float, Candidate]] = {}
    for chance, one in sorted(zip(chances, situation.candidates, strict=True), key=lambda pair: pair[0]):
        named[one.word] = chance, one
    types = {one.name: one.type for one in situation.view.variables}
    total, numbers, known = sum(chances) + 0.05, [], []
    in_target, guessed = Counter(words(situation.view.target)), {move.tactics for move in situation.moves}
    here = set(in_target).union(named, _KEYWORDS, (one.name for one in situation.view.hypotheses))
    for move in moves:
        text = move.tactics.removeprefix(EXPOSE)
        head, *rest = words(text) or [""]
        cited = [named[word] for word in dict.fromkeys(rest) if word in named]
        first = rest[0] if rest else ""
        strange = [word for word in rest if word not in here]
        own = [chance for chance, _ in cited] or [0.0]
        numbers.append(
            [
                *(_fit(cited[0][1]) if cited else [0] * 10),
                *(log(move.chance + 1e-4) / 4, log(move.seconds) / 4, move.onward, not move.onward),
                *(
                    log1p(text.count("\n")),
                    log1p(len(text)) / 4,
                    text != move.tactics,
                    move.tactics in guessed,
                ),
                *(min(2, weight) ** 0.5 for weight in situation.borrowed.get(move.tactics, Borrowing())),
                *(log1p(len(cited)), max(own) ** 0.5, min(own) ** 0.5, sum(own) / len(own), sum(own) / total),
                *(log1p(total), max(chances, default=0), situation.habits.get(head, 0) ** 0.5),
                *(log1p(len(strange)), any(len(word) < 4 for word in strange)),
                *(log1p(in_target[first]), not rest, text == situation.previous, "←" in text),
                *(log1p(cited[0][1].fact.rarity) / 5 if cited else 0, first in types),
            ]
        )
        shape, subject = _shape(text), types.get(first, cited[0][1].kind if cited else "")
        crossed = f"{head} on {situation.view.head}", f"{head} after {first_word(situation.previous)}"
        known.append(
            [f"head {head}", f"shape {shape}", f"{head} of {subject}", *crossed, *_goal_words(situation)]
        )
    return _rows(
        "moves", _goal_numbers(situation), numbers, known, [log(move.chance + 1e-4) for move in moves]
    )


def _fit(candidate: Candidate) -> list[float]:
    fact = candidate.fact
    kinds = candidate.kind == "hypothesis", candidate.kind == "definition", fact.is_simp, fact.of_left == 1
    return [
        *kinds,
        fact.applies,
        fact.rewrites,
        fact.rewrites_back,
        bool(fact.rewrites_at),
        bool(fact.follows_from),
        fact.is_recursive,
    ]


def _ranks(candidates: Sequence[Candidate]) -> list[list[float]]:
    """Each one's place among them in several orders, which says more than a weight does in a file of another size."""
    keys = [
        (
            *(one.fact.of_goal * one.fact.of_own, one.cited, one.recent, one.similar - one.cited),
            one.fact.rarity * (one.fact.rewrites or one.fact.applies) * (not one.fact.is_simp),
        )
        for one in candidates
    ]
    return list((np.log(rankdata(-np.array(keys).reshape(-1, 5), "max", axis=0)) / 4).tolist())


def _borrowed_names(situation: Situation) -> dict[str, Borrowing]:
    """For each word, the weights of the borrowed tactics that have it."""
    found: dict[str, Borrowing] = {}
    for tactic, weights in situation.borrowed.items():
        for word in set(words(tactic)):
            found[word] = Borrowing(*map(max, found.get(word, weights), weights))
    return found


def _is_shared(name: str, other: str, end: int) -> bool:
    return name.split("_")[end] == other.split("_")[end]


def _common_name(candidate: Candidate) -> str:
    """Every project imports `core`, so what is learned of one of its names holds for all."""
    known = candidate.fact.theorem
    return f"name {known.name if known and (known.module or '').startswith(('Init.', 'Std.')) else ''}"


def _goal_numbers(situation: Situation) -> list[float]:
    view = situation.view
    proofs = [one for one in view.hypotheses if one.is_proof]
    return [
        *(sign in view.target for sign in _SIGNS),
        *(log1p(situation.depth), not situation.previous, log1p(len(proofs)), log1p(len(view.target)) / 4),
        any("ih" in one.name for one in proofs),
        any("if " in one.type or "match " in one.type for one in proofs),
        any(known.module is None for known in view.definitions),
        any(one.fact.is_recursive and one.fact.rewrites for one in situation.candidates),
        any(one.recursive and one.in_target for one in view.variables),
        situation.has_grind,
    ]


def _goal_words(situation: Situation) -> tuple[str, str]:
    return f"goal {situation.view.head}", f"after {first_word(situation.previous)}"


def _rows(
    kind: str, shared: list[float], numbers: list[list[float]], known: list[list[str]], guess: list[float]
) -> Rows:
    return Rows(
        np.array([own + shared for own in numbers], np.float16).reshape(len(guess), WIDTHS[kind]),
        np.array([list(map(_bucket, row)) for row in known], np.int16).reshape(len(guess), WORDS),
        np.array(guess, np.float32),
        np.zeros((len(guess), len(PENALTIES)), np.float16),
    )


@lru_cache(maxsize=1 << 16)
def _parts(name: str) -> frozenset[str]:
    """The words in a name, as Lean's convention makes a theorem's name of those in its statement."""
    return frozenset(part.lower() for part in _PART.findall(name))


@lru_cache(maxsize=1 << 16)
def _shape(tactic: str) -> str:
    """Its first line with no names."""
    head, *rest = _LIST.sub(" [] ", tactic.partition("\n")[0]).split() or [""]
    return " ".join(
        [head, *(word for word in rest if word in _KEYWORDS or word in ("[]", "<;>", "*") or word[0] == "+")]
    )


def _bucket(word: str) -> int:
    return zlib.crc32(word.encode()) % BUCKETS
