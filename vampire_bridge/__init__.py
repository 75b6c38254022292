"""Clauses, provers, the lemma environment and UCT. No JAX."""
