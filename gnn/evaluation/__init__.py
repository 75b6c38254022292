"""The prover's effort and its solved problems under each policy, against random play and the prover alone."""
