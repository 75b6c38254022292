/- What a file holds: its theorems, its holes and its errors. Positions count bytes. -/
import Worker.Goals
open Lean Elab Meta

namespace Worker

/-- The goal that a theorem's proof starts from. -/
def Theorem.goal? (self : Theorem) (trees : Array InfoTree) : IO (Option Goal) := do
  let bodies := trees.foldl (init := #[]) fun found => InfoTree.foldInfoTree found fun context tree found =>
    match tree with
    | .node info _ =>
      let inside := startOf self.stx ≤ startOf info.stx && startOf info.stx < stopOf self.stx
      if inside && (Term.getBodyInfo? info).isSome then found.push (InfoTree.context (.commandCtx context.1) tree)
      else found
    | _ => found
  let some body := bodies[0]? | return none
  body.foldInfoM (init := none) fun context info found => if found.isSome then pure found else Goal.ofInfo? context info

def Theorem.describe (self : Theorem) (file : File) (snapshot : Snapshot) : CheckM Json := do
  let (input, base, env) := (← file.input.get, snapshot.before.env, snapshot.after.env)
  let info? := (self.find? env).filter (!base.contains ·.name)
  let used := supports base env (info?.toArray.map (·.name))
  let unproved ← used.anyM fun name => return (← axiomsOf file.axioms base env name).contains ``sorryAx
  let status :=
    if info?.isNone || !snapshot.errors.isEmpty then "error"
    else if !(holesIn self.stx).isEmpty then "sorry"
    else if unproved then "unproved_lemma" else "proved"
  let (definitions, _) ← inCommand input self.stx snapshot.after <| Command.liftTermElabM do
    let named := info?.elim #[] (·.type.getUsedConstants)
    let named ← named.filterM fun name => pure (isInductiveCore env name) <||> isPlainDefinition name
    named.mapM (Worker.describe input.fileMap ·)
  let space := snapshot.before.scopes.head!.currNamespace
  let goal ← (← self.goal? snapshot.trees).mapM fun goal => goal.read do return (← ppGoal goal.id).pretty 100
  return json% {
    name: $(self.name.toString), start: $(startOf self.stx), signatureEnd: $(self.signatureEnd),
    stop: $(stopOf self.stx), status: $status, goal: $(goal.getD ""), definitions: $definitions,
    space: $(if space.isAnonymous then "" else toString space) }

def Snapshot.describe (self : Snapshot) (file : File) : CheckM Json := do
  let space := self.before.scopes.head!.currNamespace
  let members := (self.stx.find? (·.isOfKind ``Parser.Command.mutual)).elim #[self.stx] (·[1].getArgs)
  let holes := (holesIn self.stx).map fun hole =>
    let around (stx : Syntax) := startOf stx ≤ startOf hole && startOf hole < stopOf stx
    let name := (self.theorems.find? (around ·.stx)).map (·.name) <|> (members.find? around).bind (declaredName? space)
    json% { start: $(startOf hole), stop: $(stopOf hole), isTerm: $(hole.isOfKind ``Parser.Term.sorry),
            name: $(name.elim "" toString) }
  let errors ← self.errors.mapM fun error => return messageJson .error error.pos error.pos (← error.data.toString)
  return json% {
    start: $(startOf self.stx), stop: $(stopOf self.stx), theorems: $(← self.theorems.mapM (·.describe file self)),
    generated: $(self.generated), holes: $holes, messages: $(errors.take 3), nanoseconds: $(self.nanoseconds) }

/-- Goals are known only for the commands that this call is the first to run. -/
def File.survey (file : File) (start stop : Nat) (goals : Bool) : CheckM Json := do
  let wanted (snapshot : Snapshot) := start ≤ startOf snapshot.stx && startOf snapshot.stx < stop
  let mut found ← ((← file.snapshots.get).filter wanted).mapM (·.describe file)
  let reached := return (← file.snapshots.get).back?.elim 0 (·.next.pos.byteIdx)
  while (← reached) < stop do
    let some snapshot ← file.advance (keepTrees := goals) | break
    if wanted snapshot then found := found.push (← snapshot.describe file)
  return toJson found

end Worker
