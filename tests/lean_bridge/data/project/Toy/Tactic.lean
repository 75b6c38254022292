import Lean.Elab.Tactic.Basic
open Lean Elab Tactic

/-- Like Mathlib's extensions, this exists only if an import's initializers are run. -/
initialize uses : IO.Ref Nat ← IO.mkRef 0

elab "ring" : tactic => do
  uses.modify (· + 1)
  evalTactic (← `(tactic| (unfold $(mkIdent `twice); omega)))

macro modifiers:declModifiers "lemma" name:declId signature:declSig value:declVal : command =>
  `($modifiers:declModifiers theorem $name $signature $value)

/-- A library's command that expands to something which a response may not write. -/
macro "assume" name:ident ":" claim:term : command => `(axiom $name : $claim)
