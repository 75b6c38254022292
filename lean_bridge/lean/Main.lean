/- The worker: one JSON request a line on standard input, one reply a line on standard output.
Its only argument is the policy. `worker.py` is the other end. -/
import Worker.Judge
open Lean Elab Worker

inductive Request where
  /-- Load the header's imports. -/
  | imports (header : String)
  /-- Make this the current problem. -/
  | problem (header statement : String)
  /-- Judge a proof of the current problem. -/
  | judge (code : String)
  deriving FromJson

/-- Keeps the entries used most recently, in two generations. -/
structure Cache (α : Type) where
  young : Std.HashMap String α := {}
  old : Std.HashMap String α := {}

def generationSize := 256

def cached (ref : IO.Ref (Cache α)) (key : String) (make : CheckM α) : CheckM α := do
  let cache ← ref.get
  if let some value := cache.young[key]? then return value
  let value ← cache.old[key]?.elim make pure
  ref.modify fun { young, old } =>
    if young.size < generationSize then { young := young.insert key value, old }
    else { young := {(key, value)}, old := young }
  return value

structure Session where
  /-- Lean never frees an import. Python replaces a worker that has grown too large. -/
  imports : IO.Ref (Cache Environment)
  headers : IO.Ref (Cache Command.State)
  problems : IO.Ref (Cache Problem)
  current : IO.Ref (Option Problem)

def isInstalled (module : Name) : IO Bool :=
  try (← findOLean module).pathExists catch _ => pure false

def loadImports (session : Session) (header : String) : CheckM Environment := do
  let (stx, _, log) ← Parser.parseHeader (Parser.mkInputContext header "header")
  record log
  rejectErrors
  let imports := headerToImports stx
  cached session.imports (toString (imports.map (·.module))) do
    for { module, .. } in imports do
      unless ← isInstalled module do reject "missing_import" module.toString
    unsafe enableInitializersExecution
    let env ← importModules imports {} (leakEnv := true) (loadExts := true)
    -- Linters only warn, and they take a good part of a short proof's time.
    Command.lintersRef.set #[]
    return env.setMainModule `Proof

def loadHeader (session : Session) (header : String) : CheckM Command.State :=
  cached session.headers header do
    let options := maxHeartbeats.set (Elab.async.set {} false) (← read).heartbeats
    -- With `autoImplicit`, a misspelt name in a statement would become a variable.
    let state := Command.mkState (← loadImports session header) {} (autoImplicit.set options false)
    let state ← runText header .header { state with infoState.enabled := false } (skipImports := true)
    set (#[] : Array Message)
    return state

def serve (session : Session) : Request → CheckM Unit
  | .imports header => discard (loadImports session header)
  | .problem header statement => do
    session.current.set none
    let problem ← cached session.problems s!"{header.length} {header}{statement}" do
      loadProblem (← loadHeader session header) statement
    set (#[] : Array Message)
    session.current.set problem
  | .judge code => do
    let some problem ← session.current.get | throwThe IO.Error (.userError "no current problem")
    judge problem code

def messageJson (severity : MessageSeverity) (start stop : Position) (text : String) : Json :=
  json% { severity: $severity, pos: $start, endPos: $stop, data: $text }

def reply (policy : Policy) (outcome : Except Rejection Unit) (messages : Array Message) : IO Json := do
  let rejection : Rejection := match outcome with
    | .ok () => { reason := "proved" }
    | .error rejection => rejection
  let mut shown := #[]
  let mut size := 0
  for message in if rejection.reason == "flood" then #[] else messages do
    let text ← message.data.toString
    size := size + text.utf8ByteSize
    if size > policy.maxOutput then return json% { reason: "flood", messages: [] }
    shown := shown.push (messageJson message.severity message.pos (message.endPos.getD message.pos) text)
  unless rejection.text.isEmpty do
    shown := shown.push (messageJson .error rejection.pos rejection.pos rejection.text)
  return json% { reason: $(rejection.reason), messages: $shown }

def parse [FromJson α] (text : String) : IO α :=
  IO.ofExcept (Json.parse text >>= fromJson?)

def main (args : List String) : IO Unit := do
  let policy : Policy ← parse (args.headD "")
  initSearchPath (← findSysroot)
  let session : Session := ⟨← IO.mkRef {}, ← IO.mkRef {}, ← IO.mkRef {}, ← IO.mkRef none⟩
  -- Whatever a tactic prints goes to standard error, so that it cannot pass for a reply.
  let replies ← IO.setStdout (← IO.getStderr)
  repeat
    let line ← (← IO.getStdin).getLine
    if line.isEmpty then break
    let (outcome, messages) ← (serve session (← parse line) policy).run.run #[]
    replies.putStrLn (← reply policy outcome messages).compress
    replies.flush
