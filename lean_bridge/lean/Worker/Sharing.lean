/- Elaborates once what the responses to one problem have in common: the statement, and their first tactics. Each is
given to Lean as an edit of the most similar one before it, so Lean's own snapshots decide what can be kept. -/
import Worker.FirstError
import Worker.Judge
open Lean Elab Language

namespace Worker

/-- What Lean has kept of one command of a response. -/
structure Elaborated where
  /-- The response's whole code. -/
  code : String
  /-- Its commands that ran before this one. With the problem, they decide the state that this one began in. -/
  earlier : Array Syntax
  snapshot : SyntaxGuarded (SnapshotTask DynamicSnapshot)

/-- The commands that have run for a problem, the newest last. -/
abbrev History := IO.Ref (Array Elaborated)

def mostElaborated := 64

def nearest? (history : Array Elaborated) (code : String) (earlier : Array Syntax) : Option Elaborated :=
  let scored := history.filterMap fun old =>
    if old.earlier.isEqv earlier Syntax.eqWithInfo then some ((old.code.firstDiffPos code).byteIdx, old) else none
  (scored.getMax? (·.1 < ·.1)).map (·.2)

/-- Lean would wait for ever for a part that a stopped command has left open. -/
partial def isComplete (task : SnapshotTask SnapshotTree) : BaseIO Bool :=
  IO.hasFinished task.task <&&> do (← IO.wait task.task).children.allM isComplete

def elaborateShared (history : History) (ran : IO.Ref (Array Syntax)) (command : Syntax) :
    Command.CommandElabM Unit := do
  let (code, earlier) := ((← getFileMap).source, ← ran.modifyGet fun ran => (ran, ran.push command))
  -- A definition's snapshots would hold the watch on its own response. What `dbg_trace` prints counts as output.
  if holdsDefinition command || mentions code "dbg" then return ← untilFirstError command
  let (old?, new) := ((nearest? (← history.get) code earlier).map (·.snapshot), ← IO.Promise.new)
  withReader ({ · with snap? := some { old?, new } }) (untilFirstError command)
  let task : SnapshotTask DynamicSnapshot := { stx? := none, cancelTk? := none, task := new.resultD default }
  unless (← (← read).cancelTk?.elim (pure false) (·.isSet)) || !(← isComplete (task.map (sync := true) toSnapshotTree)) do
    history.modify fun all =>
      (all.extract (all.size + 1 - mostElaborated)).push { code, earlier, snapshot := ⟨markCommand command, task⟩ }

/-- Gives the problem as it is to be judged for one response's reward. Only the latest problem's history is kept. -/
def forReward (latest : IO.Ref (Option (Problem × History))) (problem : Problem) : IO Problem := do
  let history ← match (← latest.get).filter fun (old, _) => unsafe ptrEq old problem with
    | some (_, history) => pure history
    | none => IO.mkRef #[]
  latest.set (problem, history)
  let ran ← IO.mkRef #[]
  return { problem with
    stopsEarly := true
    run := fun kernel => if kernel then untilFirstError else elaborateShared history ran }

end Worker
