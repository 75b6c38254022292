/- Ends a `repeat` that has come back to goals that it has had before. It could only go on until its heartbeats are
spent, so they are spent at once. -/
import Lean
open Lean Elab Tactic

namespace Worker

/-- Each goal's tag, and its type under all its hypotheses. None if a metavariable could hide some progress. -/
def closedGoals : TacticM (Option (List (Name × Expr))) := withoutModifyingState do
  let goals ← (← getUnsolvedGoals).mapM fun goal => do
    let { lctx, type, userName, .. } ← goal.getDecl
    return (userName, ← instantiateMVars (← goal.withContext do
      Meta.mkForallFVars lctx.getFVars type (usedLetOnly := false) (generalizeNondepLet := false)))
  return if goals.any (·.2.hasMVar) then none else some goals

/-- A loop that ends within so many rounds is not looked at. -/
def unwatchedRounds := 64

/-- Lean's `repeat`, with Brent's search for a cycle. -/
@[builtin_tactic Lean.Parser.Tactic.tacticRepeat_] def repeatUnlessCyclic : Tactic := fun stx => do
  let limit := (← readThe Core.Context).maxHeartbeats
  -- A named hole reaches beyond the goals.
  if limit == 0 || (stx.find? fun part => part.isOfKind ``Parser.Term.syntheticHole && part[1].isIdent).isSome then
    throwUnsupportedSyntax
  let mut (rounds, nextMark, mark?) := (0, unwatchedRounds, none)
  while ← (withoutRecover (evalTactic stx[1]) *> pure true) <|> pure false do
    rounds := rounds + 1
    if rounds < unwatchedRounds then continue
    -- Looking must not bring a loop that does end nearer to its limit.
    let spent ← IO.getNumHeartbeats
    let goals? ← tryCatchRuntimeEx closedGoals fun _ => pure none
    IO.setNumHeartbeats spent
    if let (some goals, some mark) := (goals?, mark?) then
      if goals.isEqv mark fun new old => new.1 == old.1 && new.2.equal old.2 then
        IO.addHeartbeats limit
        Core.checkMaxHeartbeats "repeat"
    if rounds == nextMark then (nextMark, mark?) := (2 * nextMark, goals?)

end Worker
