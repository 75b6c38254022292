/- Runs Lean text one command at a time, so that each can be refused before it runs. -/
import Worker.Guard
open Lean Elab

namespace Worker

/-- Why a problem or a response is rejected. `reason` is a value of Python's `Reason`. -/
structure Rejection where
  reason : String
  /-- Says what is wrong, where Lean's own messages do not. -/
  text : String := ""
  pos : Position := ⟨1, 0⟩

/-- Collects Lean's messages, which outlive a rejection. -/
abbrev CheckM := ReaderT Policy <| ExceptT Rejection <| StateRefT (Array Message) IO

def reject (reason : String) (text := "") (pos : Position := ⟨1, 0⟩) : CheckM α :=
  throwThe Rejection { reason, text, pos }

/-- The constants that `env` has and `base` lacks, as the kernel holds them. -/
def newConstants (base env : Environment) : Array ConstantInfo :=
  let old := base.toKernelEnv.constants
  env.toKernelEnv.constants.foldStage2 (s := #[]) fun found name info =>
    if old.contains name then found else found.push info

/-- Lets `set_option maxHeartbeats` lower the limit, but not raise it or, with 0, lift it. -/
def capHeartbeats (limit : Nat) (command : Syntax) : Syntax :=
  command.rewriteBottomUp fun stx => Id.run do
    let some (`maxHeartbeats, value) := optionSet? stx | stx
    let some asked := value.isNatLit? | stx
    if 0 < asked && asked ≤ limit then stx else stx.setArg 3 (Syntax.mkNatLit limit)

def examplePrefix := "_example_at_"

/-- Turns an `example`, which leaves nothing behind to check, into a definition. -/
def nameExamples (command : Syntax) : Syntax :=
  command.rewriteBottomUp fun stx => Id.run do
    unless stx.isOfKind ``Parser.Command.example do return stx
    let name := Name.mkSimple s!"{examplePrefix}{(stx.getPos?.getD 0).byteIdx}"
    let id := mkNode ``Parser.Command.declId #[mkIdentFrom stx[0] name, mkNullNode]
    return mkNode ``Parser.Command.definition #[stx[0], id, stx[1], stx[2], mkNullNode]

def record (log : MessageLog) : CheckM Unit := do
  modify (· ++ log.toArray.filter (!·.isSilent))
  if (← get).size > (← read).maxMessages then reject "flood" "The proof prints too many messages."

def rejectErrors : CheckM Unit := do
  let errors := (← get).filter (·.severity == .error)
  if errors.any (·.data.hasTag (· == `runtime.maxHeartbeats)) then reject "heartbeats"
  unless errors.isEmpty do reject "error"

/-- How far text is trusted. Untrusted text may define no syntax beyond the `known` values. -/
inductive Trust where
  | header
  | statement
  | response (known : Array Expr)

def runCommand (input : Parser.InputContext) (trust : Trust) (stx : Syntax) (state : Command.State) :
    CheckM Command.State := do
  let policy ← read
  let start (stx : Syntax) := input.fileMap.toPosition (stx.getPos?.getD 0)
  let run {α} (action : Command.CommandElabM α) : CheckM (α × Command.State) := do
    let context := { fileName := input.fileName, fileMap := input.fileMap, cmdPos := stx.getPos?.getD 0,
                     snap? := none, cancelTk? := none }
    match ← ((action context).run state).toBaseIO with
    | .ok result => pure result
    | .error exception => reject "error" (← exception.toMessageData.toString) (start stx)
  let mut stx := stx
  unless trust matches .header do
    if let (.error (culprit, what), _) ← run (guardCommand policy stx) then
      reject "forbidden" s!"A proof may not use {what}." (start culprit)
    stx := nameExamples stx
  let (_, after) ← run (Command.elabCommandTopLevel (capHeartbeats policy.heartbeats stx))
  record after.messages
  if let .response known := trust then
    for info in newConstants state.env after.env do
      if isMetaprogram info && !info.value?.any known.contains then
        reject "forbidden" s!"A proof may not define the metaprogram `{info.name}`." (start stx)
  -- In the background, an elaborator would report its errors where nobody looks.
  let scopes := after.scopes.map fun scope => { scope with opts := Elab.async.set scope.opts false }
  return { after with scopes, messages := {} }

/-- Runs `text` and rejects it if it has errors. Nothing runs from the first syntax error on. -/
def runText (text : String) (trust : Trust) (state : Command.State) (skipImports := false) :
    CheckM Command.State := do
  let input := Parser.mkInputContext text "proof"
  let mut parser ← if skipImports then (·.2.1) <$> Parser.parseHeader input else pure {}
  let mut state := state
  repeat
    let { opts, currNamespace, openDecls, .. } := state.scopes.head!
    let (stx, next, log) :=
      Parser.parseCommand input { env := state.env, options := opts, currNamespace, openDecls } parser {}
    if log.hasErrors then
      record log
      rejectErrors
    if stx.isOfKind ``Parser.Command.eoi then break
    state ← runCommand input trust stx state
    parser := next
  rejectErrors
  return state

end Worker
