import Toy.Tactic

notation "ℕ" => Nat

@[irreducible] def twice (n : ℕ) : ℕ := n + n

namespace Doubling
scoped postfix:max "‼" => twice
end Doubling
