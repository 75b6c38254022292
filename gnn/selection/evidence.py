"""The network's inputs: numbers that relate each axiom to the goal. None of them depends on what a symbol is called."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy import sparse

from gnn.selection.features import joined
from gnn.selection.neighbours import PerAxiom, Query, best_first

SINE_DEPTH = 4
TELLING = 64
"""How many of the goal's features, rarest first, are looked up among the known proofs."""


def evidence(query: Query) -> Float[np.ndarray, "axioms inputs"]:
    """A row for each of the problem's axioms, with figures of about unit size."""
    scores = query.scores()
    symbols = _only(query.axioms, query.is_symbol)
    columns = itertools.chain(
        _as_score(scores),
        _overlap(query, symbols),
        _triggers(query, symbols),
        _precedents(query),
        _company(query, symbols, scores),
        _place(query),
        np.log1p(np.array([one.shape for one in query.described], np.float32)).T / 2,
    )
    return np.stack(list(columns), 1, dtype=np.float32)


def _overlap(query: Query, symbols: sparse.csr_array) -> Iterator[PerAxiom]:
    """How much an axiom shares with the goal, and how much else it brings in."""
    goal, rarity = query.goal, query.rarity
    conclusions = query.matrix([one.concluded for one in query.described])
    wanted = query.indicator(joined(one.concluded for one in query.goals))
    for weights in (rarity * query.is_symbol, rarity * ~query.is_symbol):
        yield from _as_score(query.similar_axioms(weights))
        for rows, target in ((query.axioms, goal), (conclusions, goal), (conclusions, wanted)):
            shared, whole = rows @ (weights * target), rows @ weights
            yield shared / (whole + 0.1)
            yield shared / (np.sum(weights * target) + 0.1)
            yield np.log1p(np.maximum(whole - shared, 0)) / 2
    foreign = symbols @ (1 - goal)
    yield from (foreign == 0, foreign == 1, np.log1p(foreign), np.log1p(symbols @ goal))
    yield _greatest(symbols, rarity * goal) / 4
    yield _greatest(symbols, rarity * (1 - goal)) / 4


def _triggers(query: Query, symbols: sparse.csr_array) -> Iterator[PerAxiom]:
    """SInE (Hoder and Voronkov): a symbol triggers the axioms in which it is about the rarest, and those bring in
    their other symbols. These are the step at which each axiom is reached, at two tolerances."""
    rarest = np.repeat(_greatest(symbols, query.rarity), np.diff(symbols.indptr))
    for tolerance in (1.01, 3.0):
        triggers = symbols.copy()
        triggers.data = (query.rarity[symbols.indices] >= rarest - np.log(tolerance)).astype(np.float32)
        reached, nearness = query.goal, np.zeros(symbols.shape[0])
        for step in range(1, SINE_DEPTH + 1):
            triggered = triggers @ reached > 0
            nearness = np.maximum(nearness, triggered / step)
            reached = reached + symbols.T @ triggered
        yield nearness


def _precedents(query: Query) -> Iterator[PerAxiom]:
    """How the known proofs used each axiom: in all, near this goal, and whenever a goal had one of its features."""
    similarity = query.similar_proofs(query.rarity * query.is_symbol)
    uses = query.used @ query.others
    yield np.log1p(uses)
    yield _greatest(query.used, similarity)
    yield query.used @ similarity / (uses + 0.5)
    close = query.similar_proofs(query.rarity)
    for count in (4, 32):
        yield from _as_score(query.votes(close**2, count))
    own = np.flatnonzero(query.goal[: query.proved.shape[1]])
    own = own[best_first(query.rarity[own])[:TELLING]]
    having = query.proved[:, own].toarray() * query.others[:, None]
    chance = query.used @ having / (having.sum(0) + 1)
    yield from _as_score(chance.max(1, initial=0))
    # A BLAS product would start threads, whose time no problem is charged for.
    yield from _as_score(np.einsum("af,f->a", chance, query.rarity[own]) / (query.rarity[own].sum() + 0.1))
    yield np.full(len(uses), similarity.max(initial=0))


def _company(query: Query, symbols: sparse.csr_array, scores: PerAxiom) -> Iterator[PerAxiom]:
    """An axiom is often needed for a symbol that a likelier one brings in, or in the same proofs as that one."""
    likely = np.zeros(len(scores))
    leading = best_first(scores)[:32]
    likely[leading] = 1 / np.sqrt(1 + np.arange(len(leading)))
    support = np.maximum(query.goal, np.tanh(symbols.T @ likely))
    yield symbols @ (query.rarity * support) / (symbols @ query.rarity + 0.1)
    yield _greatest(symbols, 1 - support)
    yield _greatest(symbols, query.rarity * (1 - support)) / 4
    together = query.used @ (query.used.T @ likely * query.others)
    yield np.log1p(np.maximum(together - likely * (query.used @ query.others), 0))


def _place(query: Query) -> Iterator[PerAxiom]:
    """Authors put related facts near each other."""
    formulas, goals = query.theory.formulas, query.theory.goals
    is_goal = set(map(id, goals))
    places = np.array([n for n, formula in enumerate(formulas) if id(formula) not in is_goal])
    last = max((n for n, formula in enumerate(formulas) if id(formula) in is_goal), default=len(formulas))
    yield np.log(np.abs(places - last)) / 4
    yield np.array(
        [axiom.file == formulas[min(last, len(formulas) - 1)].file for axiom in query.theory.axioms]
    )
    yield np.full(len(places), np.log(len(places)) / 8)


def _as_score(values: PerAxiom) -> Iterator[PerAxiom]:
    """Its logarithm, and that of its rank. Equal values have the same rank."""
    yield np.log(values + 1e-3) / 4
    yield np.log1p(np.searchsorted(np.sort(-values), -values, "right")) / 4


def _only(rows: sparse.csr_array, kept: np.ndarray) -> sparse.csr_array:
    rows = rows.copy()
    rows.data = kept[rows.indices].astype(np.float32)
    rows.eliminate_zeros()
    return rows


def _greatest(rows: sparse.csr_array, values: np.ndarray) -> PerAxiom:
    """For each row, the greatest of the values in its columns, or 0 if it has none."""
    greatest = np.maximum.reduceat(np.append(values[rows.indices], 0), rows.indptr[:-1])
    return np.where(np.diff(rows.indptr) > 0, greatest, 0)
