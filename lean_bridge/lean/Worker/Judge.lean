/- Decides whether a response proves the trusted statement. -/
import Worker.Frontend
open Lean Elab

namespace Worker

/-- The axioms under constants that stay as they are from one response to the next. -/
abbrev AxiomCache := IO.Ref (Std.HashMap Name (Array Name))

/-- A statement, elaborated once in its untouched header. -/
structure Problem where
  header : Command.State
  /-- The theorem's name, or none for an `example`. -/
  name : Option Name
  meaning : Expr
  /-- The tactics in the statement's own `(x : T := by ..)` binders. -/
  binderTactics : Array Expr
  axioms : AxiomCache
  /-- For a place in a file. -/
  site? : Option Site := none
  /-- The other declarations of its `mutual` block, which are the file's and may hold `sorry`. -/
  siblings : Array Name := #[]

/-- Rewrites `e` to mention only the header's constants, so that no name which a response can declare
has a say in it. Definitions (`demo.match_1`, for one) are unfolded, and proofs reduced to what they prove. -/
partial def unfoldNew (header env : Environment) (e : Expr) : Expr :=
  e.replace fun
    | .mdata _ inner => unfoldNew header env inner
    | .const name levels =>
      if header.contains name then none else
      match env.toKernelEnv.find? name with
      | some info@(.defnInfo _) => unfoldNew header env (info.instantiateValueLevelParams! levels)
      | some info@(.thmInfo _) =>
        mkApp (mkConst ``lcProof) (unfoldNew header env (info.instantiateTypeLevelParams levels))
      | _ => none
    | _ => none

/-- What a declaration claims, with its universes numbered. -/
def meaningOf (header env : Environment) (info : ConstantInfo) : Expr :=
  let universes := info.levelParams.mapIdx fun index _ => Level.param (.num `u index)
  unfoldNew header env (info.instantiateTypeLevelParams universes)

def hasSorry (info : ConstantInfo) : Bool :=
  info.type.hasSorry || (info.value? (allowOpaque := true)).any (·.hasSorry)

/-- What `roots` rest on, looking through the constants that are newer than `base`: its constants, and new axioms. -/
def supports (base env : Environment) (roots : Array Name) : Array Name := Id.run do
  let (old, new) := (base.toKernelEnv.constants, env.toKernelEnv.constants)
  let mut (waiting, seen, found) := (roots, ({} : Std.HashSet Name), #[])
  while !waiting.isEmpty do
    let name := waiting.back!
    waiting := waiting.pop
    if seen.contains name then continue
    seen := seen.insert name
    match if old.contains name then none else new.find? name with
    | none | some (.axiomInfo _) => found := found.push name
    | some info => waiting := waiting ++ info.getUsedConstantsAsSet.toArray
  return found

def axiomsOf (cache : AxiomCache) (base env : Environment) (name : Name) : IO (Array Name) := do
  let lasts := base.toKernelEnv.constants.contains name
  if lasts then if let some axioms := (← cache.get)[name]? then return axioms
  let (axioms, _) ← (collectAxioms name : CoreM _).toIO { fileName := "", fileMap := default } { env }
  if lasts then cache.modify (·.insert name axioms)
  return axioms

/-- Checks the constants `used` by `user`, as `supports` gives them. -/
def checkSupports (cache : AxiomCache) (base env : Environment) (user : String) (used : Array Name)
    (inPlace := false) : CheckM Unit := do
  let policy ← read
  let under ← used.mapM fun name => return (name, ← axiomsOf cache base env name)
  if let some (name, _) := under.find? (·.2.contains ``sorryAx) then
    unless inPlace do reject "sorry" s!"{user} depends on `sorry`."
    let culprit := if name == ``sorryAx then "its `mutual` block" else s!"`{privateToUserName name}`"
    reject "unproved_lemma" s!"{user} uses {culprit}, which still depends on `sorry`."
  for axiomName in under.flatMap (·.2) do
    -- The guard refuses `axiom`, so a new one can only have come from a tactic.
    let native := !base.contains axiomName && axiomName.components.contains `_native
    unless policy.axioms.contains axiomName || policy.allowNative && native do
      reject "axiom" s!"{user} depends on the axiom `{axiomName}`."

def checkAxioms (cache : AxiomCache) (header env : Environment) (name : Name) (inPlace := false) : CheckM Unit :=
  checkSupports cache header env s!"`{privateToUserName name}`" (supports header env #[name]) inPlace

def binderTacticsIn (added : Array ConstantInfo) : Array Expr :=
  (added.filter (·.type.isConstOf ``Syntax)).filterMap (·.value?)

def loadProblem (header : Command.State) (statement : String) : CheckM Problem := do
  let env := (← runText (statement ++ " sorry") .statement header).env
  let added := newConstants header.env env
  let #[target] := added.filter hasSorry
    | reject "sorry" "The statement must hold one theorem, and no `sorry` of its own."
  if target.type.hasSorry then reject "sorry" "The statement contains `sorry`."
  let axioms ← IO.mkRef {}
  for used in target.type.getUsedConstants do checkAxioms axioms header.env env used
  let name := privateToUserName target.name
  return {
    header, axioms
    name := if name.getString!.startsWith examplePrefix then none else some name
    meaning := meaningOf header.env env target
    binderTactics := binderTacticsIn added }

def findTarget (problem : Problem) (env : Environment) (added : Array ConstantInfo) : CheckM Name := do
  let named := added.filter fun info =>
    !info.isUnsafe && !info.isPartial && problem.name.all (· == privateToUserName info.name)
  if named.isEmpty then
    reject "changed_statement" s!"The code does not declare `{problem.name.getD `example}`."
  let some target := named.find? (meaningOf problem.header.env env · == problem.meaning)
    | reject "changed_statement" "The theorem does not state what the problem states."
  return target.name

/-- Has the kernel alone check the new constants again, on top of the header. -/
def replay (header : Environment) (added : Array ConstantInfo) : CheckM Unit := do
  let constants := added.foldl (fun map info => map.insert info.name info) {}
  if let .error failure ← (header.replay constants).toBaseIO then reject "kernel" (toString failure)

/-- All but the replay. Gives the new constants. -/
def elaborate (problem : Problem) (code : String) (kernel : Bool) : CheckM (Array ConstantInfo) := do
  let state := if kernel then problem.header else withOptions problem.header (debug.skipKernelTC.set · true)
  let header := problem.header.env
  let env := (← runText code (.response problem.binderTactics (problem.site?.getD {})) state).env
  let added := newConstants header env
  let target ← findTarget problem env added
  let own := added.filter fun info => !problem.siblings.any (·.isPrefixOf (privateToUserName info.name))
  if let some info := own.find? hasSorry then reject "sorry" s!"`{info.name}` uses `sorry`."
  checkAxioms problem.axioms header env target (inPlace := problem.site?.isSome)
  return added

/-- Whether the kernel accepts all of these theorems and definitions within the limits that `options` set.
Lean's own replay has no limits, so it cannot be the first to see a proof. -/
partial def replaysWithin (options : Options) (env : Kernel.Environment) (waiting : Array ConstantInfo) : Bool :=
  let isReady (info : ConstantInfo) := !waiting.any (info.getUsedConstantsAsSet.contains ·.name)
  let add (declaration : Declaration) (name : Name) :=
    match env.addDeclCore (Core.getMaxHeartbeats options).toUSize (maxRecDepth.get options).toUSize declaration none with
    | .ok env => replaysWithin options env (waiting.filter (·.name != name))
    | .error _ => false
  match waiting.find? (waiting.size == 1 || isReady ·) with
  | some (.thmInfo info) => add (.thmDecl info) info.name
  | some (.defnInfo info) => info.safety == .safe && add (.defnDecl info) info.name
  | _ => waiting.isEmpty

/-- Parts of the words for tactics that act on the kernel's answer or run what it has checked, and for its limits. -/
def kernelWords := ["kernel", "native", "bv_", "decide!", "maxHeartbeats", "maxRecDepth"]

/-- A replay makes the kernel's first check redundant, so a first attempt leaves that out. If its replay
fails, the usual order gives the reason and Lean's own messages. -/
def judge (problem : Problem) (code : String) : CheckM Unit := do
  let header := problem.header
  unless kernelWords.any (code.contains ·) do
    let added ← elaborate problem code (kernel := false)
    if replaysWithin header.scopes.head!.opts header.env.toKernelEnv added then return
    set (#[] : Array Message)
  replay header.env (← elaborate problem code (kernel := true))

end Worker
