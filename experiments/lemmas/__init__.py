"""The lemma paper's three experiments."""
