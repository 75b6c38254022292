/- Serves verdicts: one JSON request a line on standard input, one reply a line on standard output.
The program's only argument is the policy. `worker.py` is the other end. -/
import Worker.Judge
open Lean Elab

namespace Worker

inductive Request where
  /-- Load the header's imports. -/
  | imports (header : String)
  /-- Make this the current problem. -/
  | problem (header statement : String)
  /-- Judge a proof of the current problem. Without `allErrors`, the reply may end at the first. -/
  | judge (code : String) (allErrors : Bool) (milliseconds : Option Nat)
  deriving FromJson

/-- Keeps the entries used most recently, in two generations. -/
structure Cache (α : Type) where
  young : PersistentHashMap String α := {}
  old : PersistentHashMap String α := {}
  /-- Of the young. -/
  size : Nat := 0

def generationSize := 256

def cached (ref : IO.Ref (Cache α)) (key : String) (make : CheckM α) : CheckM α := do
  let cache ← ref.get
  if let some value := cache.young.find? key then return value
  let value ← (cache.old.find? key).elim make pure
  ref.modify fun cache =>
    let cache : Cache α := if cache.size < generationSize then cache else { old := cache.young }
    { cache with young := cache.young.insert key value, size := cache.size + 1 }
  return value

structure Session where
  /-- A second list would copy the library, so Python gives each a process of its own. -/
  imports : IO.Ref (Cache Environment)
  headers : IO.Ref (Cache Header)
  problems : IO.Ref (Cache Problem)
  current : IO.Ref (Option Problem)

def loadImports (session : Session) (header : String) : CheckM Environment := do
  let (stx, _, log) ← Parser.parseHeader (Parser.mkInputContext header "header")
  record log
  rejectErrors
  let imports := headerToImports stx
  cached session.imports (toString (imports.map (·.module))) do
    return (← importAll imports (importForGood imports)).setMainModule `Proof

def loadHeader (session : Session) (header : String) : CheckM Header :=
  cached session.headers header do
    let options := maxHeartbeats.set (inForeground {}) (← read).heartbeats
    -- With `autoImplicit`, a misspelt name in a statement would become a variable.
    let state := Command.mkState (← loadImports session header) {} (autoImplicit.set options (← read).autoImplicit)
    let loaded ← Header.load header { state with infoState.enabled := false }
    set (#[] : Array Message)
    return loaded

def required (ref : IO.Ref (Option α)) (what : String) : CheckM α := do
  let some value ← ref.get | throwThe IO.Error (.userError s!"no {what}")
  return value

def serve (session : Session) (forReward : Problem → IO Problem) : Request → CheckM Unit
  | .imports header => discard (loadImports session header)
  | .problem header statement => do
    session.current.set none
    let problem ← cached session.problems s!"{header.length} {header}{statement}" do
      loadProblem (← loadHeader session header) statement
    set (#[] : Array Message)
    session.current.set problem
  | .judge code allErrors limit => do
    let problem ← required session.current "current problem"
    let problem ← if allErrors then pure problem else forReward problem
    limit.elim id within (judge problem code)

def reply (policy : Policy) (outcome : Except Rejection Json) (messages : Array Message) : IO Json := do
  let rejection : Rejection := match outcome with
    | .ok _ => { reason := "proved" }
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
  return json% { reason: $(rejection.reason), messages: $shown, value: $(outcome.toOption) }

/-- Serves until the input ends. `other` gets the requests that are not about verdicts. `forReward` may make a problem
cheaper to judge where later errors are not wanted. -/
def run (args : List String) (other : Session → Json → CheckM Json) (forReward : Problem → IO Problem := pure) :
    IO Unit := do
  let policy : Policy ← IO.ofExcept (Json.parse (args.headD "") >>= fromJson?)
  initSearchPath (← findSysroot)
  let session : Session := ⟨← IO.mkRef {}, ← IO.mkRef {}, ← IO.mkRef {}, ← IO.mkRef none⟩
  -- Whatever a tactic prints goes to standard error, so that it cannot pass for a reply.
  let replies ← IO.setStdout (← IO.getStderr)
  repeat
    let line ← (← IO.getStdin).getLine
    if line.isEmpty then break
    let json ← IO.ofExcept (Json.parse line)
    let answer : CheckM Json := match (fromJson? json : Except String Request) with
      | .ok request => do serve session forReward request; return Json.null
      | .error _ => other session json
    let (outcome, messages) ← (answer { toPolicy := policy }).run.run #[]
    replies.putStrLn (← reply policy outcome messages).compress
    replies.flush

end Worker
