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

/-- The entries of `new`, less the branches that it shares with `old`. -/
partial def unshared (old new : PersistentHashMap.Node Name ConstantInfo) (found : Array ConstantInfo) :
    Array ConstantInfo :=
  if unsafe ptrEq old new then found else
  match new with
  | .collision _ infos _ => found ++ infos
  | .entries entries => Id.run do
    let olds : Array (PersistentHashMap.Entry Name ConstantInfo (PersistentHashMap.Node Name ConstantInfo)) :=
      if let .entries olds := old then olds else #[]
    let mut found := found
    for index in [:entries.size] do
      match entries[index]!, olds[index]? with
      | .ref branch, some (.ref old) => found := unshared old branch found
      | .ref branch, _ => found := unshared (.entries #[]) branch found
      | .entry _ info, _ => found := found.push info
      | .null, _ => pure ()
    return found

/-- The constants that `env` has and `base` lacks, as the kernel holds them. The time does not grow with `base`. -/
def newConstants (base env : Environment) : Array ConstantInfo :=
  let (old, new) := (base.toKernelEnv.constants, env.toKernelEnv.constants)
  (unshared old.map₂.root new.map₂.root #[]).filter fun info => !old.contains info.name && !isCompilerStage info

/-- Whether a constant is declared here, and not imported. -/
def isLocal (env : Environment) (name : Name) : Bool :=
  env.contains name && (env.getModuleIdxFor? name).isNone

def mostErrors := 40

/-- Admits the remaining blocks of a declaration that has failed many times over. Each failed `have` adds a hypothesis
for all later tactics and messages to go through, so the time would grow with the square of their number. -/
@[builtin_tactic Lean.Parser.Tactic.tacticSeq] def giveUp : Tactic.Tactic := fun _ => do
  let log := messagesOf (← Core.getMessageLog)
  let errors := log.foldl (start := log.size - 4 * mostErrors) (init := 0) fun count message =>
    if message.severity == .error then count + 1 else count
  if errors < mostErrors then throwUnsupportedSyntax
  for goal in ← Tactic.getUnsolvedGoals do goal.admit

/-- The constants of what `native_decide` would run for the goal, with or without `+revert`. -/
def wouldRun (goal : MVarId) (revert : Bool) : MetaM (Array Name) := withoutModifyingState do
  try
    let mut goal := goal
    if revert then
      goal ← goal.cleanup
      goal := (← goal.revert (← goal.getDecl).lctx.getFVarIds (clearAuxDeclsInsteadOfRevert := true)).2
    goal.withContext do
      let claim ← instantiateMVars (← goal.getType)
      let claim ← if claim.hasFVar then Meta.zetaReduce claim else pure claim
      if claim.hasFVar then return #[] else return (← instantiateMVars (← Meta.mkDecide claim)).getUsedConstants
  catch _ => return #[]

/-- Admits the goal in place of running code that has effects or rests on `sorry`. With a `sorry` to cast by, any
`IO` action passes for a pure function, and would run long before the proof's axioms are looked at. -/
@[builtin_tactic Lean.Parser.Tactic.nativeDecide, builtin_tactic Lean.Parser.Tactic.decide]
def spareCompiler : Tactic.Tactic := fun stx => do
  let hasSettings := (stx[1].find? (·.isAtom)).isSome
  unless hasSettings || stx.isOfKind ``Parser.Tactic.nativeDecide do throwUnsupportedSyntax
  let (goal, env) := (← Tactic.getMainGoal, ← getEnv)
  let used := (← wouldRun goal false) ++ (← if hasSettings then wouldRun goal true else pure #[])
  let isUnfit (name : Name) : IO Bool := do
    if name == ``sorryAx || isMeta name then return true
    if isLocal env name then return (← axiomsUnder env name).contains ``sorryAx else return false
  unless ← (used.anyM isUnfit : IO Bool) do throwUnsupportedSyntax
  logWarning "This goal is left as `sorry` and not evaluated, since it has effects or rests on `sorry`."
  goal.admit

/-- Lets `set_option maxHeartbeats` lower the limit, but not raise it or, with 0, lift it. -/
def capHeartbeats (limit : Nat) (command : Syntax) : Syntax :=
  command.rewriteBottomUp fun stx => Id.run do
    let some (`maxHeartbeats, value) := optionSet? stx | stx
    let some asked := value.isNatLit? | stx
    if 0 < asked && asked ≤ limit then stx else stx.setArg 3 (Syntax.mkNumLit (toString limit))

def examplePrefix := "_example_at_"

/-- Turns an `example`, which leaves nothing behind to check, into a definition. -/
def nameExamples (command : Syntax) : Syntax :=
  command.rewriteBottomUp fun stx => Id.run do
    unless stx.isOfKind ``Parser.Command.example do return stx
    let name := Name.mkSimple s!"{examplePrefix}{(stx.getPos?.getD 0).byteIdx}"
    let id := mkNode ``Parser.Command.declId #[mkIdentFrom stx[0] name, mkNullNode]
    return mkNode ``Parser.Command.definition #[stx[0], id, stx[1], stx[2], mkNullNode]

/-- Keeps a command's messages, up to the error after which `giveUp` may have caused some. -/
def record (log : MessageLog) : CheckM Unit := do
  let mut errors := 0
  for message in log.toList do
    if errors < mostErrors && !isSilent message then modify (·.push message)
    if message.severity == .error then errors := errors + 1
  if (← get).size > (← read).maxMessages then reject "flood" "The proof prints too many messages."

def rejectErrors : CheckM Unit := do
  let errors := (← get).filter (·.severity == .error)
  if ← (errors.anyM isOutOfHeartbeats : IO Bool) then reject "heartbeats"
  unless errors.isEmpty do reject "error"

def messageJson (severity : MessageSeverity) (start stop : Position) (text : String) : Json :=
  json% { severity: $severity, pos: $start, endPos: $stop, data: $text }

/-- Runs `load`, which imports these modules. Those that are `given` need not be on the search path. -/
def importAll (imports : Array Import) (load : IO Environment) (given : Name → Bool := fun _ => false) :
    CheckM Environment := do
  for { module, .. } in imports do
    let installed : IO Bool := try (← findOLean module).pathExists catch _ => pure false
    unless given module || (← installed) do reject "missing_import" module.toString
  unsafe enableInitializersExecution
  match ← load.toBaseIO with
  | .error failure => reject "bad_import" (toString failure)
  | .ok env =>
    -- Linters only warn, and they take a good part of a short proof's time.
    Command.lintersRef.set #[]
    return env

/-- What a problem does to each command of a response. -/
structure Site where
  /-- Applied before the guard. -/
  strip : Syntax → Syntax := id
  /-- Applied after it. -/
  surround : Syntax → Syntax := id
  /-- Elaborates the result. -/
  run : Syntax → Command.CommandElabM Unit := (Command.elabCommandTopLevel ·)
  /-- Whether no `example` can be what the problem asks for. -/
  dropsExamples : Bool := false
  /-- Whether a declaration of this name would be a copy of the header's. -/
  isTaken : Name → Bool := fun _ => false
  /-- Runs after each command, with its new constants. -/
  resume : Array ConstantInfo → Command.State → CheckM Command.State := fun _ state => pure state

/-- How far text is trusted. Untrusted text may define no syntax beyond the `known` values. -/
inductive Trust where
  | header
  | statement
  | response (known : Array Expr) (site : Site)

def inCommand (input : Parser.InputContext) (stx : Syntax) (state : Command.State)
    (action : Command.CommandElabM α) : CheckM (α × Command.State) := do
  let context := commandContext input stx (← read).cancel?
  match ← ((action context).run state).toBaseIO with
  | .ok result => pure result
  | .error exception =>
    reject "error" (← exception.toMessageData.toString) (input.fileMap.toPosition context.cmdPos)

def withOptions (state : Command.State) (change : Options → Options) : Command.State :=
  { state with scopes := state.scopes.map fun scope => { scope with opts := change scope.opts } }

/-- Ready for the next command. In the background, an elaborator would report its errors where nobody looks. -/
def settled (state : Command.State) : Command.State :=
  { withoutTasks (withOptions state inForeground) with messages := {}, infoState := { enabled := false } }

def parseNext (input : Parser.InputContext) (parser : Parser.ModuleParserState) (state : Command.State) :
    Syntax × Parser.ModuleParserState × MessageLog :=
  let { opts, currNamespace, openDecls, .. } := state.scopes.head!
  Parser.parseCommand input { env := state.env, options := opts, currNamespace, openDecls } parser {}

def requireGuard (input : Parser.InputContext) : Guard → CheckM Unit
  | .ok () => pure ()
  | .error (culprit, what) =>
    reject "forbidden" s!"A proof may not use {what}." (input.fileMap.toPosition (culprit.getPos?.getD 0))

/-- Why to leave a response's command out, if the theorem cannot need it. `without_dropped` in Python reads this. -/
def Site.drops? (site : Site) (input : Parser.InputContext) (stx : Syntax) (space : Name) : CheckM (Option String) := do
  let names := declaredNames space stx
  if !names.isEmpty && names.all site.isTaken then
    return some s!"The problem already has `{names[0]!}`, so this declaration is left out."
  let isAside := if site.dropsExamples then isQuery stx || isExample stx else isQuery stx && !holdsDeclaration stx
  unless isAside do return none
  requireGuard input (guardDropped (← read).toPolicy stx)
  return some "The proof cannot need this command, so it is left out."

def warnAt (input : Parser.InputContext) (stx : Syntax) (text : String) : CheckM Unit :=
  record <| MessageLog.empty.add {
    fileName := input.fileName, severity := .warning, data := text
    pos := input.fileMap.toPosition (stx.getPos?.getD 0), endPos := stx.getTailPos?.map input.fileMap.toPosition }

def holdsDefinition (stx : Syntax) : Bool :=
  Option.isSome <| stx.find? fun part => part.isToken "deriving" || [``Parser.Command.definition,
    ``Parser.Command.abbrev, ``Parser.Command.instance, ``Parser.Term.letRecDecl].contains part.getKind

/-- Runs `action`, in which no tactic block and no application is elaborated while `fault?` finds something. A command
goes on after it has compiled a definition, as in `decreasing_by` or `deriving`, and could run it there. -/
def watching (fault? : Environment → Option String) (action : Command.CommandElabM Unit) :
    Command.CommandElabM Unit := do
  let onTerm : Term.TermElab := fun _ _ => do
    if let some text := fault? (← getEnv) then throwError text else throwUnsupportedSyntax
  -- After a tactic's error, Lean would try its next elaborator.
  let onTactics : Tactic.Tactic := fun _ => do
    if (fault? (← getEnv)).isNone then throwUnsupportedSyntax
    for goal in ← Tactic.getUnsolvedGoals do goal.admit
  let terms := [identKind, choiceKind, ``Parser.Term.app, ``Parser.Term.proj, ``Parser.Term.pipeProj,
    ``Parser.Term.dotIdent, ``Parser.Term.explicit, ``Parser.Term.explicitUniv, ``Parser.Term.namedPattern,
    ``Parser.Term.structInst]
  modifyEnv (pushElaborator Term.termElabAttribute terms onTerm)
  modifyEnv (pushElaborator Tactic.tacticElabAttribute [``Parser.Tactic.tacticSeq] onTactics)
  action
  modifyEnv fun env => Tactic.tacticElabAttribute.ext.popScope (Term.termElabAttribute.ext.popScope env)

def runCommand (input : Parser.InputContext) (trust : Trust) (stx : Syntax) (state : Command.State) :
    CheckM Command.State := do
  let policy := (← read).toPolicy
  let guarded (command : Syntax) : CheckM Syntax := do
    requireGuard input (← inCommand input stx state (guardCommand policy command)).1
    return nameExamples command
  let elaborated (site : Site) (command : Syntax) : Command.CommandElabM Unit :=
    site.run (site.surround (capHeartbeats policy.heartbeats command))
  let run (action : Command.CommandElabM Unit) : CheckM Command.State := do
    let (_, after) ← inCommand input stx state action
    record after.messages
    return settled after
  match trust with
  -- A header's tests of an open definition could only fail.
  | .header => if policy.fillDefinitions && isQuery stx then return state else run (elaborated {} stx)
  | .statement => run (elaborated {} (← guarded (stripLike stx stx)))
  | .response known site =>
    let scope := state.scopes.head!
    let command := withoutUniverses scope.levelNames (site.strip stx)
    if let some why ← site.drops? input command scope.currNamespace then
      warnAt input stx why
      return state
    let fault? (env : Environment) : Option String := (newConstants state.env env).findSome? fun info =>
      if info.value?.any known.contains then none else definitionFault? policy input.fileMap.source info
    let command ← guarded command
    let action := elaborated site command
    let after ← run (if holdsDefinition command then watching fault? action else action)
    if let some text := fault? after.env then reject "forbidden" text (input.fileMap.toPosition (stx.getPos?.getD 0))
    site.resume (newConstants state.env after.env) after

/-- A command that has run. -/
structure Step where
  input : Parser.InputContext
  stx : Syntax
  before : Command.State
  after : Command.State

/-- Runs `text` and rejects it if it has errors. Nothing runs from the first syntax error on. -/
def runText (text : String) (trust : Trust) (state : Command.State) (skipImports := false)
    (watch : Step → IO Unit := fun _ => pure ()) : CheckM Command.State := do
  let input := Parser.mkInputContext text "proof"
  let mut parser ← if skipImports then (·.2.1) <$> Parser.parseHeader input else pure {}
  let mut state := state
  repeat
    let (stx, next, log) := parseNext input parser state
    if log.hasErrors then
      record log
      rejectErrors
    if stx.isOfKind ``Parser.Command.eoi then break
    let after ← runCommand input trust stx state
    watch { input, stx, before := state, after }
    state := after
    parser := next
  rejectErrors
  return state

end Worker
