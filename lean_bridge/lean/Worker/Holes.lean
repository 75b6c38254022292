/- Searching at a `sorry`, and judging what is put in its place. -/
import Worker.Goals
open Lean Elab Meta

namespace Worker

/-- The search at one hole. A goal's handle is its position. -/
structure Search where
  goals : IO.Ref (Array Goal)
  /-- The file, and its environment before the hole's command. -/
  place : IO.Ref (Option (File × Environment))
  /-- What the hole's own goals mention. It is the author's, whatever it rests on. -/
  given : IO.Ref (Array Name)
  imported : IO.Ref (Option Index)
  earlier : IO.Ref (Option Index)

def Search.new : IO Search :=
  return ⟨← IO.mkRef #[], ← IO.mkRef none, ← IO.mkRef #[], ← IO.mkRef none, ← IO.mkRef none⟩

def Snapshot.holeAt (snapshot : Snapshot) (start : Nat) : CheckM Syntax := do
  let some hole := (holesIn snapshot.stx).find? (startOf · == start) | reject "error" "There is no `sorry` there."
  return hole

namespace Search

def get (search : Search) (handle : Nat) : CheckM (Goal × File × Environment) := do
  let (some goal, some place) := ((← search.goals.get)[handle]?, ← search.place.get)
    | throwThe IO.Error (.userError "no such goal")
  return (goal, place)

def keep (search : Search) (file : File) (goals : Array Goal) : CheckM (Array Json) :=
  goals.mapM fun goal => do
    let handle ← search.goals.modifyGet fun goals => (goals.size, goals.push goal)
    goal.describe handle (← file.input.get).fileMap

/-- A `sorry` after `<;>` or `all_goals` has several goals. -/
def start (search : Search) (file : File) (offset : Nat) : CheckM Json := do
  let snapshot ← file.commandAt offset
  let hole ← snapshot.holeAt offset
  let some env := snapshot.environments[offset]? | return .arr #[]
  let mut goals := #[]
  for tree in snapshot.trees do
    goals ← tree.foldInfoM (init := goals) fun context info goals => do
      unless info.stx.isOfKind hole.getKind && info.stx.getRange? == hole.getRange? do return goals
      return goals ++ (← Goal.ofInfo? { context with env } info).toArray
  let base := snapshot.before.env
  search.goals.set #[]
  search.earlier.set none
  search.place.set (some (file, base))
  search.given.set <| ← goals.flatMapM fun goal => goal.read do
    return supports base (← getEnv) ((← typesOf goal.id).flatMap (·.getUsedConstants))
  return toJson (← search.keep file goals)

def step (search : Search) (handle : Nat) (proof : String) (recover : Bool) : CheckM Json := do
  let (goal, file, base) ← search.get handle
  let (left, suggestions, after) ← goal.step proof recover
  let term ← after.read (instantiateMVars (.mvar goal.id))
  let given ← search.given.get
  let used := (supports base after.core.env term.getUsedConstants).filter (!given.contains ·)
  if used.contains ``sorryAx then reject "sorry"
  checkSupports file.axioms base after.core.env "The proof" used (inPlace := true)
  let goals ← search.keep file (left.toArray.map ({ after with id := · }))
  return json% { goals: $goals, suggestions: $suggestions }

def isProved (file : File) (base : Environment) (name : Name) : IO Bool :=
  return !(← axiomsOf file.axioms base base name).contains ``sorryAx

def similar (search : Search) (file : File) (handle count : Nat) : CheckM Json := do
  let (goal, _, base) ← search.get handle
  let once (ref : IO.Ref (Option Index)) (make : MetaM Index) : CheckM Index := do
    let index ← (← ref.get).elim (goal.read make) pure
    ref.set index
    return index
  let indexes := #[← once search.imported Index.ofImports, ← once search.earlier (Index.ofFile base)]
  goal.read do
    let wanted := (← typesOf goal.id).foldr (features base · ·) {}
    let found ← (nearest indexes wanted count).filterM (isProved file base ·.1)
    toJson <$> found.mapM fun (name, shares) => return (← describe (← file.input.get).fileMap name, shares)

/-- The theorems and definitions that the names can mean, in the namespace or any around it. -/
def resolve (search : Search) (file : File) (handle : Nat) (space : Name) (names : Array String) : CheckM Json := do
  let (goal, _, base) ← search.get handle
  goal.read do
    let mut found := #[]
    for name in names do
      let meanings := ResolveName.resolveGlobalName base (← getOptions) space (← getOpenDecls) name.toName
      for (meaning, _) in meanings do
        if base.contains meaning && !found.contains meaning then
          if ← (pure (wasOriginallyTheorem base meaning) <||> isPlainDefinition meaning) <&&> isProved file base meaning then
            found := found.push meaning
    toJson <$> found.mapM (describe (← file.input.get).fileMap)

end Search

/-- The largest pieces of syntax that lie within a range of bytes, and the tokens of those that cross its ends. -/
partial def syntaxWithin (start stop : Nat) (stx : Syntax) : Array Syntax :=
  if stopOf stx ≤ start || stop ≤ startOf stx then #[]
  else if start ≤ startOf stx && stopOf stx ≤ stop then #[stx]
  else stx.getArgs.flatMap (syntaxWithin start stop)

/-- `exact?` and its like would search again at each build, and may then find something else. -/
def isSearchTactic : Syntax → Bool
  | .atom _ word => word.front.isAlpha && word.contains '?'
  | _ => false

/-- The five checks, for text in place of a `sorry`. Nothing in the file changes.

`lenient` excuses the command's other holes and whatever its author already relied on. This check cannot tell who
uses those, so it is only for text whose own term `Search.step` has checked. -/
def File.fill (file : File) (start : Nat) (text : String) (lenient : Bool) (milliseconds : Nat) : CheckM Unit := do
  let snapshot ← file.commandAt start
  let (hole, old, before) := (← snapshot.holeAt start, ← file.input.get, snapshot.before)
  let rest ← file.text (stopOf hole) old.fileMap.source.utf8ByteSize
  let input := Parser.mkInputContext ((← file.text 0 start) ++ text ++ rest) old.fileName
  let (stx, next, log) := parseNext input snapshot.parser before
  record log
  rejectErrors
  let stop := start + text.utf8ByteSize
  unless next.pos.byteIdx + stopOf hole == snapshot.next.pos.byteIdx + stop && stopOf stx + stopOf hole == stopOf snapshot.stx + stop do
    reject "forbidden" "The text runs past the end of the hole's command."
  if (holesIn stx).size + 1 != (holesIn snapshot.stx).size then reject "sorry" "The text has a `sorry` of its own."
  for piece in syntaxWithin start stop stx do
    requireGuard input (guardTree (← read).toPolicy piece)
    if let some word := piece.find? fun part => isSearchTactic part || part.isOfKind ``Parser.Command.docComment then
      requireGuard input (refuse word)
  let run (input : Parser.InputContext) (stx : Syntax) :=
    (·.2) <$> inCommand input stx before (Command.elabCommandTopLevel (nameExamples stx))
  let original ← if nameExamples snapshot.stx == snapshot.stx then pure snapshot.after else run old snapshot.stx
  within milliseconds do
    let after ← run input stx
    record { unreported := (errorsIn after.messages).toPArray' }
    rejectErrors
    let (base, env) := (before.env, after.env)
    let (had, added) := (newConstants base original.env, newConstants base env)
    for info in added do
      if isMetaprogram info && !had.any (·.name == info.name) then
        reject "forbidden" s!"A proof may not define the metaprogram `{info.name}`."
    for info in had do
      if declRangeExt.contains original.env info.name then
        -- Nothing can cite an `example`, and a type with a hole in it changes when that is filled.
        let mayChange := info.name.getString!.startsWith examplePrefix
          || (supports base original.env info.type.getUsedConstants).contains ``sorryAx
        unless (env.find? info.name).any (mayChange || meaningOf base env · == meaningOf base original.env info) do
          reject "changed_statement" s!"The type of `{privateToUserName info.name}` has changed."
    let given := if lenient then supports base original.env (had.map (·.name)) else #[]
    let used := supports base env (added.map (·.name))
    if (!lenient || (holesIn stx).isEmpty) && used.contains ``sorryAx then reject "sorry" "The proof depends on `sorry`."
    checkSupports file.axioms base env "The proof" (used.filter (!given.contains ·)) (inPlace := true)
    replay base added

end Worker
