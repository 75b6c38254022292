"""What the `plpo lemmas` commands share, and the lemma paper's three experiments."""
