"""The verifier as another trainer's reward function. It imports no JAX.

The signature is that of TRL's `reward_funcs`, which passes the data set's other columns by name.
"""

from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.verdict import Reason


def lean_reward(pool):
    def proved(completions, header, statement, **other_columns):
        """1 for a proof of the statement, else 0. None if the statement is at fault, and a fault in Lean raises."""
        problems = [
            Problem(str(i), *columns) for i, columns in enumerate(zip(header, statement, strict=True))
        ]
        verdicts = pool.verify_all(zip(problems, completions, strict=True))
        return [
            None if verdict.reason == Reason.BAD_PROBLEM else float(verdict.proved) for verdict in verdicts
        ]

    return proved


if __name__ == "__main__":
    statement = "theorem double (n : Nat) : n + n = 2 * n := by"
    attempts = [f"{statement} omega", f"{statement} sorry", "theorem double : True := by trivial"]
    with LeanPool() as pool:
        reward = lean_reward(pool)
        print(
            reward(
                [f"```lean4\n{code}\n```" for code in attempts], header=[""] * 3, statement=[statement] * 3
            )
        )
