"""T-RL against GRPO and expert iteration."""

from experiments.claims.comparison import Claim, Comparison

COMPARISON = Comparison(
    name="t_rl",
    methods=("t-rl", "grpo", "expert-iteration", "t-rl-loo-minus-one"),
    k=(4, 1, 32),
    figures=("entropy", "rra"),
    claims=(
        Claim("pass_at_32", "t-rl", "grpo", "T-RL, Table 1: 56.6% against 53.5%"),
        Claim("entropy", "t-rl", "grpo", "T-RL, Fig. 2"),
        Claim("ara", "t-rl", "grpo", "T-RL, Table 5: 28.7% against 26.8%"),
        Claim("rra", "t-rl", "grpo", "T-RL, Table 5: 20.7% against 18.5%"),
        Claim("pass_at_32", "t-rl", "expert-iteration", "T-RL, abstract: argued, not measured"),
        Claim("pass_at_32", "t-rl-loo-minus-one", "t-rl", "No paper"),
        Claim("ara", "t-rl-loo-minus-one", "t-rl", "No paper"),
    ),
)

if __name__ == "__main__":
    COMPARISON.main()
