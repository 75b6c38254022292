prelude
import Init.Core

theorem bare_swap (p q : Prop) (h : p ∧ q) : q ∧ p := ⟨h.2, h.1⟩

theorem bare_again (p : Prop) (h : p ∧ p) : p ∧ p := by exact bare_swap p p h
