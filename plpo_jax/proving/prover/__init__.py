"""The prover for files: it fills each `sorry` with a proof that it searches for, one tactic at a time."""
