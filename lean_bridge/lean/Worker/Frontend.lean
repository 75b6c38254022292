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

structure Context extends Policy where
  /-- Set when the request's time is up. -/
  cancel? : Option IO.CancelToken := none

/-- Collects Lean's messages, which outlive a rejection. -/
abbrev CheckM := ReaderT Context <| ExceptT Rejection <| StateRefT (Array Message) IO

def reject (reason : String) (text := "") (pos : Position := ⟨1, 0⟩) : CheckM α :=
  throwThe Rejection { reason, text, pos }

/-- Asks Lean to stop after a time. That spares the process, and the file that it has open, where a kill would not. -/
def within (milliseconds : Nat) (action : CheckM α) : CheckM α := do
  let (cancel, done) := (← IO.CancelToken.new, ← IO.CancelToken.new)
  let deadline := (← IO.monoMsNow) + milliseconds
  discard <| IO.asTask (prio := .dedicated) do
    while !(← done.isSet) do
      if deadline ≤ (← IO.monoMsNow) then return ← cancel.set
      IO.sleep 10
  try
    tryCatchThe Rejection (withReader ({ · with cancel? := cancel }) action) fun rejection => do
      unless ← cancel.isSet do throwThe Rejection rejection
      set (#[] : Array Message)
      reject "timeout" "Lean ran out of time."
  finally done.set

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

def messageJson (severity : MessageSeverity) (start stop : Position) (text : String) : Json :=
  json% { severity: $severity, pos: $start, endPos: $stop, data: $text }

def importAll (imports : Array Import) (setup : ModuleSetup) : CheckM Environment := do
  for { module, .. } in imports do
    let installed : IO Bool := try (← findOLean module).pathExists catch _ => pure false
    unless setup.importArts.contains module || (← installed) do reject "missing_import" module.toString
  unsafe enableInitializersExecution
  let load := do
    setup.dynlibs.forM loadDynlib
    importModules imports {} (plugins := setup.plugins) (leakEnv := true) (loadExts := true)
      (level := if setup.isModule then .exported else .private) (arts := setup.importArts)
  match ← load.toBaseIO with
  | .error failure => reject "bad_import" (toString failure)
  | .ok env =>
    -- Linters only warn, and they take a good part of a short proof's time.
    Command.lintersRef.set #[]
    return env.setMainModule setup.name |>.setModulePackage setup.package?

/-- What the file itself supplies to a response that stands in it. -/
structure Site where
  /-- Applied before the guard. -/
  strip : Syntax → Syntax := id
  /-- Applied after it. -/
  surround : Syntax → Syntax := id

/-- How far text is trusted. Untrusted text may define no syntax beyond the `known` values. -/
inductive Trust where
  | header
  | statement
  | response (known : Array Expr) (site : Site)

def inCommand (input : Parser.InputContext) (stx : Syntax) (state : Command.State)
    (action : Command.CommandElabM α) : CheckM (α × Command.State) := do
  let cmdPos := stx.getPos?.getD 0
  let context := { fileName := input.fileName, fileMap := input.fileMap, cmdPos, snap? := none,
                   cancelTk? := (← read).cancel? }
  match ← ((action context).run state).toBaseIO with
  | .ok result => pure result
  | .error exception => reject "error" (← exception.toMessageData.toString) (input.fileMap.toPosition cmdPos)

def withOptions (state : Command.State) (change : Options → Options) : Command.State :=
  { state with scopes := state.scopes.map fun scope => { scope with opts := change scope.opts } }

/-- Ready for the next command. In the background, an elaborator would report its errors where nobody looks. -/
def settled (state : Command.State) : Command.State :=
  { withOptions state (Elab.async.set · false) with
    messages := {}, infoState := { enabled := false }, snapshotTasks := #[] }

def parseNext (input : Parser.InputContext) (parser : Parser.ModuleParserState) (state : Command.State) :
    Syntax × Parser.ModuleParserState × MessageLog :=
  let { opts, currNamespace, openDecls, .. } := state.scopes.head!
  Parser.parseCommand input { env := state.env, options := opts, currNamespace, openDecls } parser {}

def requireGuard (input : Parser.InputContext) : Guard → CheckM Unit
  | .ok () => pure ()
  | .error (culprit, what) =>
    reject "forbidden" s!"A proof may not use {what}." (input.fileMap.toPosition (culprit.getPos?.getD 0))

def runCommand (input : Parser.InputContext) (trust : Trust) (stx : Syntax) (state : Command.State) :
    CheckM Command.State := do
  let policy := (← read).toPolicy
  let site := if let .response _ site := trust then site else {}
  let mut command := site.strip stx
  unless trust matches .header do
    requireGuard input (← inCommand input stx state (guardCommand policy command)).1
    command := nameExamples command
  let (_, after) ← inCommand input stx state
    (Command.elabCommandTopLevel (site.surround (capHeartbeats policy.heartbeats command)))
  record after.messages
  if let .response known _ := trust then
    for info in newConstants state.env after.env do
      if isMetaprogram info && !info.value?.any known.contains then
        reject "forbidden" s!"A proof may not define the metaprogram `{info.name}`."
          (input.fileMap.toPosition (stx.getPos?.getD 0))
  return settled after

/-- Runs `text` and rejects it if it has errors. Nothing runs from the first syntax error on. -/
def runText (text : String) (trust : Trust) (state : Command.State) (skipImports := false) :
    CheckM Command.State := do
  let input := Parser.mkInputContext text "proof"
  let mut parser ← if skipImports then (·.2.1) <$> Parser.parseHeader input else pure {}
  let mut state := state
  repeat
    let (stx, next, log) := parseNext input parser state
    if log.hasErrors then
      record log
      rejectErrors
    if stx.isOfKind ``Parser.Command.eoi then break
    state ← runCommand input trust stx state
    parser := next
  rejectErrors
  return state

end Worker
