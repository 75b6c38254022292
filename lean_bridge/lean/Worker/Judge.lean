/- Decides whether a response proves the trusted statement. -/
import Worker.Header
open Lean Elab

namespace Worker

/-- The axioms under constants that stay as they are from one response to the next. -/
abbrev AxiomCache := IO.Ref (PersistentHashMap Name (Array Name))

/-- A statement, elaborated once in its untouched header. -/
structure Problem where
  header : Header
  /-- The theorem's name, or none for an `example`. -/
  name : Option Name := none
  /-- None if there is no statement, so that every declaration of the code has to stand. -/
  meaning : Option Expr := none
  /-- The type of each definition that the response may fill. -/
  answers : Array (Name × Expr) := #[]
  /-- The tactics in the statement's own `(x : T := by ..)` binders. -/
  binderTactics : Array Expr := #[]
  axioms : AxiomCache
  site : Site := {}
  /-- Whether it is a place in a file. -/
  inPlace : Bool := false
  /-- The other declarations of its `mutual` block, which are the file's and may hold `sorry`. -/
  siblings : Array Name := #[]
  /-- Elaborates a response's command, in the attempt with the kernel or in that without it. -/
  run : (kernel : Bool) → Syntax → Command.CommandElabM Unit := fun _ command => Command.elabCommandTopLevel command
  /-- Whether to leave out the commands after one with an error. -/
  stopsEarly : Bool := false

/-- Rewrites `e` to mention only the header's constants and its `holes`, so that no other name which a response can
declare has a say in it. Definitions (`demo.match_1`, for one) are unfolded, and proofs reduced to what they prove. -/
partial def unfoldNew (header env : Environment) (holes : Array Name) (e : Expr) : Expr :=
  e.replace fun
    | .mdata _ inner => unfoldNew header env holes inner
    | .const name levels =>
      if header.contains name || holes.contains name then none else
      match env.toKernelEnv.find? name with
      | some info@(.defnInfo _) => unfoldNew header env holes (info.instantiateValueLevelParams! levels)
      | some info@(.thmInfo _) =>
        mkApp (mkConst ``lcProof) (unfoldNew header env holes (info.instantiateTypeLevelParams levels))
      | _ => none
    | _ => none

/-- What a declaration claims, with its universes numbered in the order of their first use. -/
def meaningOf (header env : Environment) (info : ConstantInfo) (holes : Array Name := #[]) : Expr :=
  let type := unfoldNew header env holes info.type
  let used := (collectLevelParams {} type).params.toList
  type.instantiateLevelParams used ((List.range used.length).map (Level.param <| .num `u ·))

def hasSorry (info : ConstantInfo) : Bool :=
  info.type.hasSorry || (valueOf? info).any (·.hasSorry)

/-- The constants newer than `base` that `roots` lead to, apart from axioms, and the rest that those mention. -/
def reach (base env : Environment) (roots : Array Name) (skipped : Array Name := #[]) :
    Array ConstantInfo × Array Name := Id.run do
  let (old, new) := (base.toKernelEnv.constants, env.toKernelEnv.constants)
  let mut (waiting, seen, passed, found) := (roots, skipped.foldl NameSet.insert {}, #[], #[])
  while !waiting.isEmpty do
    let name := waiting.back!
    waiting := waiting.pop
    if seen.contains name then continue
    seen := seen.insert name
    match if old.contains name then none else new.find? name with
    | none | some (.axiomInfo _) => found := found.push name
    | some info =>
      passed := passed.push info
      waiting := waiting ++ info.getUsedConstantsAsSet.toArray
  return (passed, found)

/-- What `roots` rest on, looking through the constants that are newer than `base`: its constants, and new axioms. -/
def supports (base env : Environment) (roots : Array Name) : Array Name := (reach base env roots).2

def axiomsOf (cache : AxiomCache) (base env : Environment) (name : Name) : IO (Array Name) := do
  let lasts := base.toKernelEnv.constants.contains name
  if lasts then if let some axioms := (← cache.get).find? name then return axioms
  let axioms ← axiomsUnder (if lasts then base else env) name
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
    let native := policy.nativeAxioms.contains axiomName || axiomName.components.contains `_native
    -- The kernel keeps a theorem that it has refused as an axiom, while the elaborator still has a theorem.
    let isDeclared := isLocal base axiomName && (base.find? axiomName matches some (.axiomInfo _))
    let admitted := if native then policy.allowNative else policy.allowHeaderAxioms && isDeclared
    unless policy.axioms.contains axiomName || admitted do
      reject "axiom" s!"{user} depends on the axiom `{axiomName}`."

def binderTacticsIn (added : Array ConstantInfo) : Array Expr :=
  (added.filter (·.type.isConstOf ``Syntax)).filterMap (·.value?)

def loadProblem (header : Header) (statement : String) : CheckM Problem := do
  let axioms ← IO.mkRef {}
  if statement.isEmpty then return { header := { full := header.full }, axioms }
  let last ← IO.mkRef Syntax.missing
  let env := (← runText (statement ++ " sorry") .statement header.full (watch := (last.set ·.stx))).env
  let (base, added) := (header.base.env, newConstants header.full.env env)
  let #[target] := added.filter hasSorry
    | reject "sorry" "The statement must hold one theorem, and no `sorry` of its own."
  if target.type.hasSorry then reject "sorry" "The statement contains `sorry`."
  let holes := header.holes.filterMap env.find?
  let (_, used) := reach base env ((holes.push target).flatMap (·.type.getUsedConstants)) header.holes
  checkSupports (← if holes.isEmpty then pure axioms else IO.mkRef {}) base env "The statement" used
  let meaning := meaningOf base env target header.holes
  let answers := holes.map fun hole => (hole.name, meaningOf base env hole header.holes)
  for name in ((answers.map (·.2)).push meaning).flatMap (·.getUsedConstants) do
    unless base.contains name || header.holes.contains name || name == ``lcProof do
      reject "error" s!"`{name}` rests on an open definition, and is not a definition itself."
  let name := privateToUserName target.name
  return {
    header, axioms, meaning, answers
    name := if name.getString!.startsWith examplePrefix then none else some name
    binderTactics := binderTacticsIn added, site := { strip := stripLike (← last.get) } }

/-- The declarations that have to stand: the one that states the problem or, if there is no statement, all. -/
def findTargets (problem : Problem) (env : Environment) (added : Array ConstantInfo) : CheckM (Array Name) := do
  let meaningHere (info : ConstantInfo) := meaningOf problem.header.base.env env info problem.header.holes
  let named := added.filter fun info =>
    !info.isUnsafe && !info.isPartial && problem.name.all (· == privateToUserName info.name)
  let some meaning := problem.meaning
    | if named.isEmpty then reject "no_code" "The code has no theorem." else return named.map (·.name)
  if named.isEmpty then
    reject "changed_statement" s!"The code does not declare `{problem.name.getD `example}`."
  for (name, type) in problem.answers do
    unless (env.find? name).all (meaningHere · == type) do
      reject "changed_statement" s!"`{privateToUserName name}` does not have the type that the problem gives it."
  let stating := named.filter (meaningHere · == meaning)
  let some target := stating.find? (!hasSorry ·) <|> stating[0]?
    | reject "changed_statement" "The theorem does not state what the problem states."
  return #[target.name]

/-- Has the kernel alone check the new constants again, on top of the header. -/
def replay (header : Environment) (added : Array ConstantInfo) : CheckM Unit := do
  if let .error failure ← (replayIn header (added.toList.map fun info => (info.name, info))).toBaseIO then
    reject "kernel" (toString failure)

/-- Code that has passed all checks but the replay. -/
structure Candidate where
  added : Array ConstantInfo
  checkAxioms : CheckM Unit

def elaborate (problem : Problem) (code : String) (kernel : Bool) : CheckM Candidate := do
  let header := problem.header
  let state := if kernel then header.base else withOptions header.base withoutKernel
  let site := { problem.site with
    dropsExamples := problem.name.isSome, run := problem.run kernel
    resume := fun added state => do
      if problem.stopsEarly then rejectErrors
      header.resume added state
    isTaken := fun name => problem.meaning.isSome && header.declares name }
  let (base, env) := (state.env, (← runText code (.response problem.binderTactics site) state).env)
  let added := newConstants base env
  let targets ← findTargets problem env added
  let (needed, used) := reach base env targets
  let own := needed.filter fun info => !problem.siblings.any (·.isPrefixOf (privateToUserName info.name))
  if let some info := own.find? hasSorry then reject "sorry" s!"`{privateToUserName info.name}` uses `sorry`."
  let user := problem.name.elim "The code" (s!"`{·}`")
  let checkAxioms := checkSupports problem.axioms base env user used problem.inPlace
  withReader ({ · with allowNative := true }) checkAxioms
  return { added, checkAxioms }

/-- Each constant after those that it mentions. -/
def inOrder (constants : Array ConstantInfo) : Array ConstantInfo := Id.run do
  if constants.size ≤ 1 then return constants
  let mut unseen : PersistentHashMap Name ConstantInfo :=
    constants.foldl (fun map info => map.insert info.name info) {}
  let mut (waiting, ordered) := (constants.map (·, false), #[])
  while !waiting.isEmpty do
    let (info, isReady) := waiting.back!
    waiting := waiting.pop
    if isReady then ordered := ordered.push info
    else if unseen.contains info.name then
      unseen := unseen.erase info.name
      waiting := waiting.push (info, true)
      for name in info.getUsedConstantsAsSet do
        if let some used := unseen.find? name then waiting := waiting.push (used, false)
  return ordered

/-- Whether the kernel accepts all of these theorems and definitions within the limits that `options` set.
Lean's own replay has no limits, so it cannot be the first to see a proof. -/
def replaysWithin (options : Options) (env : Kernel.Environment) (added : Array ConstantInfo) : Bool :=
  Option.isSome <| (inOrder added).foldlM (init := env) fun env info => do
    let declaration : Declaration ← match info with
      | .thmInfo info => some (.thmDecl info)
      | .defnInfo info => if info.safety == .safe then some (.defnDecl info) else none
      | _ => none
    addChecked? env options declaration

/-- Parts of the words for tactics that act on the kernel's answer or run what it has checked, and for its limits. -/
def kernelWords := nativeWords ++ ["kernel", "bv_", "decide!", "maxHeartbeats", "maxRecDepth"]

/-- A replay makes the kernel's first check redundant, so a first attempt leaves that out. If its replay
fails, the usual order gives the reason and Lean's own messages. -/
def replayed (problem : Problem) (code : String) : CheckM Candidate := do
  let base := problem.header.base
  unless kernelWords.any (mentions code) do
    let candidate ← elaborate problem code (kernel := false)
    if replaysWithin base.scopes.head!.opts base.env.toKernelEnv candidate.added then return candidate
    set (#[] : Array Message)
  let candidate ← elaborate problem code (kernel := true)
  replay base.env candidate.added
  return candidate

/-- Native axioms are refused last, so the reason `native` says that nothing else is wrong. -/
def judge (problem : Problem) (code : String) : CheckM Unit := do
  let candidate ← replayed problem code
  tryCatchThe Rejection (withReader ({ · with allowNative := false }) candidate.checkAxioms) fun rejection => do
    let policy ← read
    if let some info := candidate.added.find? (misleadsCompiler policy.toPolicy) then
      reject "forbidden" s!"A proof that trusts the compiler may not declare `{info.name}`, which could mislead it."
    unless policy.allowNative do reject "native" rejection.text

end Worker
