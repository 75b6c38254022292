/- The whole worker: the verifier, and the requests about files and goals. These need Lean 4.32 or later. -/
import Worker.Facts
import Worker.Loops
import Worker.Serve
import Worker.Sharing
import Worker.Steps
import Worker.Survey
open Lean Elab Worker

inductive FileRequest where
  /-- Load a file's imports. A process opens one file; the requests below are about it. -/
  | open (path text : String) (setup : ModuleSetup)
  /-- Replace the file's text. What precedes the first change is not elaborated again. -/
  | edit (text : String)
  /-- Make the theorem of this name the current problem. -/
  | place (name statement : String)
  /-- Describe the commands that begin in this range of bytes. -/
  | survey (start stop : Nat) (goals : Bool)
  /-- Judge the text in place of the `sorry` that begins at this byte. -/
  | fill (start : Nat) (text : String) (lenient : Bool) (milliseconds : Nat)
  deriving FromJson

inductive GoalRequest where
  /-- Run tactics. The goals that they leave are named after `name`. -/
  | step (name : String) (attempt : Attempt) (milliseconds : Nat)
  | view
  /-- Give the goal as the binders and the type of a theorem. -/
  | signature
  /-- Give the visible theorems that are most like the goal. -/
  | premises (count : Nat) (statements : Bool)
  /-- Say how the hypotheses, some retrieved theorems and those of these full names could be used. -/
  | facts (count : Nat) (names : Array String)
  /-- Look names up as a proof in this namespace would. -/
  | resolve (space : String) (names : Array String)
  /-- Take a proof of the goal apart. -/
  | dissect (proof : String) (milliseconds : Nat)
  deriving FromJson

inductive SearchRequest where
  /-- Forget the goals in `free`, and answer the first few requests about one goal, each with a reply of its own.
  The reason is `lost` if the goal is not here. -/
  | goal (search handle : String) (free : Array String) (requests : Array GoalRequest)
  /-- Begin a search at the current problem. `text` is its statement, proved by `sorry`. -/
  | begin (search text : String)
  /-- Begin a search at the `sorry` that begins at this byte. -/
  | hole (search : String) (start : Nat)
  /-- Forget a search, with all its goals. -/
  | finish (search : String)
  deriving FromJson

structure Held where
  file : IO.Ref (Option File)
  searches : IO.Ref (Std.HashMap String Search)
  /-- Of the imported theorems. -/
  index : IO.Ref (Option Index)

/-- Beyond these, the oldest is forgotten. Python builds its goals again if it still wants them. -/
def mostSearches := 1024

/-- No request of a batch begins later than this, so Python need wait little more than one request's limit. -/
def turnMilliseconds := 50

def serveFile (held : Held) (session : Session) (request : FileRequest) : CheckM Json := do
  let file := required held.file "open file"
  match request with
  | .open path text setup => held.file.set (← File.open path text setup)
  | .edit text => (← file).edit text
  | .place name statement =>
    session.current.set none
    session.current.set (← (← file).problem name statement)
  | .survey start stop goals => return ← (← file).survey start stop goals
  | .fill start text lenient limit => (← file).fill start text lenient limit
  return .null

def serveGoal (held : Held) (search : Search) (goal : Goal) : GoalRequest → CheckM Json
  | .step name attempt limit => within limit (search.step goal name attempt)
  | .view => goal.view search.fileMap?
  | .signature => goal.read do toJson <$> signatureOf (← instantiateMVars (← goal.id.getType))
  | .premises count statements => search.premises goal held.index count statements
  | .facts count names => search.facts goal held.index count names
  | .resolve space names => search.resolve goal space.toName names
  | .dissect proof limit => within limit (search.dissect goal proof)

def serveSearch (held : Held) (session : Session) (request : SearchRequest) : CheckM Json := do
  let hold (name : String) (found : Search × Array Json) : IO Json := do
    held.searches.modify fun searches =>
      if searches.size < mostSearches then searches.insert name found.1 else
      let oldest := searches.fold (fun oldest _ search => min oldest search.opened) found.1.opened
      (searches.filter fun _ search => oldest < search.opened).insert name found.1
    return toJson found.2
  match request with
  | .goal name handle free requests =>
    let some search := (← held.searches.get)[name]? | reject "lost"
    search.goals.modify (free.foldl (·.erase ·))
    let some goal := (← search.goals.get)[handle]? | reject "lost"
    let (context, started) := (← read, ← IO.monoMsNow)
    let mut replies := #[]
    for request in requests do
      let (outcome, messages) ← (serveGoal held search goal request context).run.run #[]
      replies := replies.push (← reply context.toPolicy outcome messages)
      if started + turnMilliseconds < (← IO.monoMsNow) then break
    return .arr replies
  | .begin name text =>
    let fileMap? ← (← held.file.get).mapM fun file => return (← file.input.get).fileMap
    hold name (← Search.ofProblem (← required session.current "current problem") text fileMap?)
  | .hole name start => hold name (← Search.atHole (← required held.file "open file") start)
  | .finish name => held.searches.modify (·.erase name) *> pure .null

def main (args : List String) : IO Unit := do
  let held : Held := ⟨← IO.mkRef none, ← IO.mkRef {}, ← IO.mkRef none⟩
  Worker.run args (forReward := forReward (← IO.mkRef none)) fun session json =>
    match (fromJson? json : Except String SearchRequest) with
    | .ok request => serveSearch held session request
    | .error _ => do serveFile held session (← IO.ofExcept (fromJson? json))
