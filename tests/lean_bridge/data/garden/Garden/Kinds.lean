import Garden.Commands

namespace Kinds

theorem by_term (n : Nat) : double n = n + n := rfl

theorem by_arms : ∀ n : Nat, 0 + n = n
  | 0 => rfl
  | n + 1 => congrArg (· + 1) (by_arms n)

theorem by_fields (n : Nat) : n = n ∧ n ≤ n where
  left := rfl
  right := Nat.le_refl n

theorem with_helper (n : Nat) : n ≤ double n := helper n
where
  helper (m : Nat) : m ≤ m + m := Nat.le_add_left m m

def halvings (n : Nat) : Nat := if h : n = 0 then 0 else halvings (n / 2) + 1
termination_by n

theorem with_termination (n : Nat) : halvings n ≤ n := by
  unfold halvings
  split
  · omega
  · have := with_termination (n / 2)
    omega
termination_by n
decreasing_by omega

mutual
def even : Nat → Bool
  | 0 => true
  | n + 1 => odd n
def odd : Nat → Bool
  | 0 => false
  | n + 1 => even n
end

mutual
theorem even_eq : ∀ n, even n = !odd n
  | 0 => rfl
  | n + 1 => by rw [even, odd]; exact odd_eq n
@[simp] theorem odd_eq : ∀ n, odd n = !even n
  | 0 => rfl
  | n + 1 => by rw [even, odd]; exact even_eq n
end

/-- A doc comment with `:= by` and a fence:
```lean
example : True := trivial
```
-/
@[simp, deprecated by_term (since := "today")]
protected theorem decorated : double 0 = 0 := rfl

private theorem hidden : double 1 = 2 := rfl

theorem uses_hidden : 2 = double 1 := hidden.symm

lemma a_lemma (n : Nat) : double n = 2 * n := by unfold double; omega

fact a_fact says (double 2 = 4) because rfl

two_truths

theorem _root_.at_the_root : double 3 = 6 := rfl

theorem let_and_match (o : Option Nat) : let k := 1; (match o with | none => k | some _ => k) = 1 := by
  cases o <;> rfl

theorem binder_tactic (n : Nat) (h : 0 < n := by omega) : n ≠ 0 := by omega

theorem auto_bound (xs : List α) : xs ++ [] = xs := by simp

theorem project_option : ∀ m : Nat, m = m := by intros; exact Eq.refl m

section
variable (a b : Nat) (small : a < b)
local notation "⟪" x "⟫" => double x
attribute [local simp] double

theorem local_things : ⟪a⟫ = a + a := by simp

include small in
theorem included : a ≤ b := Nat.le_of_lt small

open Nat in
set_option maxRecDepth 600 in
theorem after_in : succ a = a + 1 := succ_eq_add_one a
end

theorem still_open : double 1 = 3 := sorry

theorem rests_on_it : 3 = double 1 := still_open.symm

theorem after_the_hole : double 4 ≠ 0 := by decide

theorem the_last : double 4 ≠ 0 := by decide

end Kinds
