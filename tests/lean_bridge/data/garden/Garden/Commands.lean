open Lean.Parser.Command

macro modifiers:declModifiers "lemma" name:declId signature:declSig value:declVal : command =>
  `($modifiers:declModifiers theorem $name $signature $value)

/-- A command with a shape of its own. -/
macro "fact" name:ident "says" claim:term:max "because" proof:term : command =>
  `(theorem $name : $claim := $proof)

macro "two_truths" : command =>
  `(theorem $(Lean.mkIdent `one_truth) : True := trivial
    theorem $(Lean.mkIdent `another_truth) : True := trivial)

/-- Twice a number. -/
def double (n : Nat) : Nat := n + n
