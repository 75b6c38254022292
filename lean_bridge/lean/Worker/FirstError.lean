/- Ends a command at its first error. Lean itself would recover, and run the rest of the proof for its messages. -/
import Worker.Frontend
open Lean Elab Tactic

namespace Worker

/-- A tactic whose error nothing around it can take back, as `first` or `try` would. No response can write one, since
no header imports this syntax. -/
syntax (name := finalStep) "final_step% " tactic : tactic

/-- Follows the last tactic of a declaration's proof, and has the position of that proof. -/
syntax (name := proofEnd) "proof_end%" : tactic

/-- The messages of the command that has just been stopped. The exception that stops it discards Lean's state. -/
builtin_initialize stoppedRef : IO.Ref (Option MessageLog) ← IO.mkRef none

/-- An interrupt is the one exception that no tactic recovers from. -/
def stopIfFailed : CoreM Unit := do
  let log ← Core.getMessageLog
  if log.hasErrors then
    stoppedRef.set log
    throwInterruptException

/-- How a tactic of `simp`'s family begins, if it is given lemmas and Lean alone says what it means. -/
def lemmaReader? (tactic : Syntax) : TacticM (Option (TacticM MkSimpContextResult)) := do
  let (env, kind) := (← getEnv, tactic.getKind)
  if (tacticElabAttribute.getEntries env kind).length != 1 || !(macroAttribute.getEntries env kind).isEmpty then
    return none
  match tactic with
  | `(tactic| simp $_:optConfig $[$_:discharger]? $[only]? [$_,*] $[$_:location]?) =>
    return some (mkSimpContext tactic (eraseLocal := false))
  | `(tactic| simp_all $_:optConfig $[$_:discharger]? $[only]? [$_,*]) =>
    return some (mkSimpContext tactic (eraseLocal := true) (kind := .simpAll) (ignoreStarArg := true))
  | `(tactic| simpa $config:optConfig $[only%$only?]? [$lemmas,*] $[using $_]?) =>
    return some do mkSimpContext (← `(tactic| simp $config:optConfig $[only%$only?]? [$lemmas,*])) (eraseLocal := false)
  | _ => return none

/-- `simp` reports a bad lemma and then runs with the others, often until it loops. So they are read once beforehand,
which leaves no trace unless it finds an error. Lemmas with tactics of their own are too costly to read twice. -/
def hasBadLemma (tactic : Syntax) : TacticM Bool := do
  let some read ← lemmaReader? tactic | return false
  if (tactic.find? (·.isOfKind ``Parser.Tactic.tacticSeq)).isSome then return false
  let (before, spent) := (← Tactic.saveState, ← IO.getNumHeartbeats)
  tryCatchRuntimeEx (withRef tactic <| withMainContext (discard read)) fun _ => pure ()
  if (← Core.getMessageLog).hasErrors then return true
  before.restore
  IO.setNumHeartbeats spent
  return false

/-- Logs a failure and leaves the stop to the next step, so that Lean keeps a snapshot of the failed one too. -/
@[builtin_tactic finalStep, builtin_incremental] def runFinalStep : Tactic := fun stx => do
  stopIfFailed
  if ← hasBadLemma stx[0] then return
  let before ← Tactic.saveState
  -- This node is no part of the proof, so it does not count towards `maxRecDepth`.
  withTheReader Core.Context (fun context => { context with currRecDepth := context.currRecDepth - 1 }) do
    tryCatchRuntimeEx (Term.withNarrowedArgTacticReuse 0 evalTactic stx) fun exception => do
      if exception matches .error .. then logException exception
      let log ← Core.getMessageLog
      unless log.hasErrors do throw exception
      before.restore
      Core.setMessageLog log

/-- Does what Lean does at the end of a `by`, before the declaration is put together with its errors as `sorry`. -/
@[builtin_tactic proofEnd] def runProofEnd : Tactic := fun _ => do
  stopIfFailed
  Term.synthesizeSyntheticMVarsNoPostponing
  let goals ← getUnsolvedGoals
  unless goals.isEmpty do Term.reportUnsolvedGoals goals
  stopIfFailed

open Parser in
/-- The tactics that never take back an error of their blocks. -/
def plainBlocks : List Name := [``Lean.cdot, ``Tactic.paren, ``Parser.Tactic.focus, ``Tactic.case,
  ``Tactic.allGoals, ``Tactic.induction, ``Tactic.cases, ``Tactic.funInduction, ``Tactic.funCases, ``Tactic.match,
  ``Tactic.«tacticNext_=>_», ``Tactic.tacticHave__]

open Parser in
/-- What lies between such a tactic and its blocks. -/
def blockHolders : List Name := [nullKind, ``Tactic.tacticSeq, ``Tactic.inductionAlts, ``Tactic.inductionAlt,
  ``Term.matchAlts, ``Term.matchAlt, ``Term.letDecl, ``Term.letIdDecl, ``Term.byTactic]

mutual
partial def markBlocks (stx : Syntax) : Syntax :=
  if stx.isOfKind ``Parser.Tactic.tacticSeq1Indented then
    stx.modifyArg 0 (·.modifyArgs (·.mapIdx fun index part => if index % 2 == 0 then markStep part else part))
  else if blockHolders.contains stx.getKind then stx.modifyArgs (·.map markBlocks)
  else stx

partial def markStep (tactic : Syntax) : Syntax :=
  mkNode ``finalStep <| Array.singleton <|
    if tactic.isOfKind ``Parser.Tactic.«tactic_<;>_» then (tactic.modifyArg 0 markStep).modifyArg 2 markStep
    else if plainBlocks.contains tactic.getKind then tactic.modifyArgs (·.map markBlocks)
    else tactic
end

def markProof (proof : Syntax) : Syntax :=
  if !proof.isOfKind ``Parser.Term.byTactic || !proof[1][0].isOfKind ``Parser.Tactic.tacticSeq1Indented then proof else
  let ending := mkNode ``proofEnd #[mkAtomFrom proof ""]
  (markBlocks proof).modifyArg 1 <| (·.modifyArg 0 <| (·.modifyArg 0 <| (·.modifyArgs fun parts =>
    (if parts.size % 2 == 0 then parts else parts.push mkNullNode).push ending)))

/-- Marks the steps of a declaration that is proved by `:= by`. Any other command runs to its end. -/
partial def markCommand (command : Syntax) : Syntax :=
  if hasPrefix command then command.modifyArg 2 markCommand
  else if (command.isOfKind ``Parser.Command.declaration || command[1][0].isToken "lemma")
      && command[1][3].isOfKind ``Parser.Command.declValSimple then
    command.modifyArg 1 (·.modifyArg 3 (·.modifyArg 1 markProof))
  else command

/-- A message up to its first line break, and whether it has one. The terms and goals after it are never printed. -/
partial def beforeBreak : MessageData → MessageData × Bool
  | .ofGoal _ => (.nil, true)
  | .ofFormatWithInfos text => (.ofFormatWithInfos text, text.fmt.pretty.contains '\n')
  | .compose left right =>
    match beforeBreak left with
    | (left, true) => (left, true)
    | (left, false) => (beforeBreak right).map left.compose id
  | .withContext context inner => (beforeBreak inner).map (.withContext context) id
  | .withNamingContext context inner => (beforeBreak inner).map (.withNamingContext context) id
  | .nest _ inner | .group inner | .tagged _ inner | .ofWidget _ inner => beforeBreak inner
  | other => (other, false)

/-- All the messages if none is an error, and otherwise the first line of the first error. -/
def abridged (log : MessageLog) : BaseIO MessageLog := do
  let messages := log.reportedPlusUnreported
  let some error := messages.toList.find? (·.severity == .error) | return { unreported := messages }
  let line := ((← (beforeBreak error.data).1.toString).splitOn "\n").head!
  let tag := if error.data.hasTag (· == `runtime.maxHeartbeats) then `runtime.maxHeartbeats else .anonymous
  return MessageLog.empty.add { error with data := .tagged tag line }

/-- Runs a command. If that has an error, it has no other message, and the rest of the state is of no use. -/
def untilFirstError (command : Syntax) : Command.CommandElabM Unit := fun context state => do
  let outcome ← (Command.elabCommandTopLevel (markCommand command) #[] context state).toBaseIO
  let stopped? ← stoppedRef.swap none
  if let (none, .error exception) := (stopped?, outcome) then throw exception
  let messages ← abridged (stopped?.getD (← state.get).messages)
  state.modify ({ · with messages })

end Worker
