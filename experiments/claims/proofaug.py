"""ProofAug+ against PLPO and direct replacement, and with pass@k weights."""

from experiments.claims.comparison import Claim, Comparison

COMPARISON = Comparison(
    name="proofaug",
    methods=("plpo", "proofaug-plus", "direct-replacement", "proofaug-plus-pass-at-k"),
    figures=("pass_at_1", "pass_at_8", "tactic_diversity"),
    samples=8,
    claims=(
        Claim("pass_at_1", "proofaug-plus", "plpo", "ProofAug+, Fig. 2"),
        Claim("pass_at_1", "proofaug-plus", "direct-replacement", "ProofAug+, Fig. 1 and 2"),
        Claim("tactic_diversity", "proofaug-plus", "direct-replacement", "ProofAug+, Fig. 5 and 6"),
        Claim("pass_at_1", "proofaug-plus-pass-at-k", "proofaug-plus", "No paper"),
        Claim("tactic_diversity", "proofaug-plus-pass-at-k", "proofaug-plus", "No paper"),
    ),
)

if __name__ == "__main__":
    COMPARISON.main()
