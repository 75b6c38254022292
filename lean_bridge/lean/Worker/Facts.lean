/- How a theorem, a definition or a hypothesis could be used on a goal. -/
import Worker.Search
open Lean Meta

namespace Worker

/-- A goal, as facts are compared with it. -/
structure Setting where
  indexes : Array Index
  target : Expr
  /-- The hypotheses that are proofs, the last first. -/
  proofs : Array LocalDecl
  inGoal : Std.HashSet UInt64
  inTarget : Std.HashSet UInt64
  weight : Float

/-- A match that takes more than these thousands of heartbeats counts as none. -/
def matchHeartbeats := 50

def succeeds (test : MetaM Bool) : MetaM Bool :=
  withCurrHeartbeats <| withTheReader Core.Context ({ · with maxHeartbeats := matchHeartbeats * 1000 }) <|
    withoutModifyingMCtx <| withReducibleAndInstances <| tryCatchRuntimeEx test fun _ => pure false

/-- A bare variable would match anything. -/
def occursIn (pattern e : Expr) : MetaM Bool :=
  pure (!pattern.getAppFn.isMVar) <&&> succeeds ((·.hasLooseBVars) <$> kabstract e pattern)

def fits (pattern e : Expr) : MetaM Bool :=
  pure (!pattern.getAppFn.isMVar && pattern.getAppFn.constName? == e.consumeMData.getAppFn.constName?)
    <&&> succeeds (isDefEq pattern e)

def percent (value : Float) : Json := toJson (100 * value).round.toUInt32.toNat

/-- The fields of Python's `Fact` from `of_goal` on. A hypothesis is not compared with itself. -/
def Setting.compare (setting : Setting) (make : MetaM Expr) (isSimp : Bool) : MetaM (Array Json) := withNewMCtxDepth do
  let (proof, env) := (← make, ← getEnv)
  let type ← instantiateMVars (← inferType proof)
  let weigh (some : Array UInt64) := some.foldl (· + weightIn setting.indexes ·) 0
  let share (part whole : Float) := if whole > 0 then part / whole else 0
  let (own, left) := ((features env type).toArray, leftFeatures env type)
  let (common, rarity) := (weigh (own.filter setting.inGoal.contains), weigh left)
  let (arguments, binders, conclusion) ← forallMetaTelescope type
  let conclusion := conclusion.consumeMData
  let sides? := conclusion.eq?.map (·.2) <|> conclusion.iff?
  let assumed ← (Array.range arguments.size).filterM fun index =>
    pure binders[index]!.isExplicit <&&> isProof arguments[index]!
  let lastWhere (test : Expr → MetaM Bool) : MetaM (Option String) :=
    return (← setting.proofs.findM? fun decl => pure (decl.toExpr != proof) <&&> test decl.type).map (·.userName.toString)
  let (rewrites, back, elsewhere) ← sides?.elim (pure (false, false, none)) fun (left, right) =>
    return (← occursIn left setting.target, ← occursIn right setting.target, ← lastWhere (occursIn left))
  let source ← assumed[0]?.elim (pure none) fun index => do lastWhere (fits (← inferType arguments[index]!))
  return #[
    percent (share common setting.weight), percent (share common (weigh own)),
    percent (share (weigh (left.filter setting.inTarget.contains)) rarity), toJson rarity.toUInt32.toNat,
    toJson assumed.size, toJson sides?.isSome, toJson isSimp, toJson (← fits conclusion setting.target),
    toJson rewrites, toJson back, toJson elsewhere, toJson source,
    toJson ((binders.take (assumed.getD 0 0)).countP (·.isExplicit)), false]

/-- The same for a definition, as the equation that unfolds it. -/
def Setting.unfolding (setting : Setting) (name : Name) (isSimp : Bool) : MetaM (Array Json) := do
  let mentions (e : Expr) := (e.find? (·.isConstOf name)).isSome
  let (inGoal, inTarget) := (setting.inGoal.contains name.hash, mentions setting.target)
  let (rarity, flag) := (weightIn setting.indexes name.hash, fun (value : Bool) => percent (if value then 1 else 0))
  return #[
    percent (if inGoal then rarity / setting.weight else 0), flag inGoal, flag inTarget, toJson rarity.toUInt32.toNat,
    0, true, isSimp, false, inTarget, false,
    toJson ((setting.proofs.find? (mentions ·.type)).map (·.userName.toString)), .null,
    0, toJson (← isRecursiveDefinition name)]

/-- The rules of an inductive predicate. `constructor` and `grind` know those of the connectives. -/
def rulesOf (env : Environment) (name : Name) : Array Name :=
  match env.find? name with
  | some (.inductInfo { type, ctors, .. }) =>
    let isConnective := [``True, ``And, ``Or, ``Iff, ``Exists, ``Eq, ``HEq].contains name
    if type.getForallBody.isProp && !isConnective && !isClass env name then ctors.toArray else #[]
  | _ => #[]

def Search.facts (search : Search) (goal : Goal) (imported : IO.Ref (Option Index)) (count : Nat)
    (names : Array String) : CheckM Json := do
  let indexes ← search.indexes goal imported
  goal.read <| withExposedNames do
    let types ← typesOf goal.id
    let inGoal := types.foldr (features search.base · ·) {}
    let proofs ← (← (← hypotheses).filterM (isProp ·.type)).mapM fun decl =>
      return decl.setType (← instantiateMVars decl.type)
    let setting : Setting := {
      indexes, inGoal, target := types[0]!, proofs := proofs.reverse, inTarget := features search.base types[0]!
      weight := inGoal.fold (· + weightIn indexes ·) 0 }
    let (own, given) := (types.flatMap (·.getUsedConstants), names.map (·.toName))
    let visible (names : Array Name) := (names.toList.eraseDups.toArray.filter search.base.contains).filterM (search.isProved ·)
    let all := (nearest indexes inGoal count).map (·.1) ++ covered indexes inGoal count
      ++ given.filter (wasOriginallyTheorem search.base) ++ own.flatMap (rulesOf search.base)
    -- A definition whose module does not expose its body is an axiom here, and would fail any tactic that names it.
    let unfoldable ← (own ++ given).filterM fun name =>
      pure (search.base.find? name matches some (.defnInfo _)) <&&> isPlainDefinition name
    let simp ← getSimpTheorems
    let locals ← proofs.mapM fun decl =>
      return #[.null, toJson decl.userName.toString] ++ (← setting.compare (pure decl.toExpr) false)
    let definitions ← (← visible unfoldable).mapM fun name => do
      let known ← describe search.fileMap? name
      return #[toJson known, toJson known.shown] ++ (← setting.unfolding name (simp.isDeclToUnfold name || simp.toUnfoldThms.contains name))
    let theorems ← (← visible all).mapM fun name => do
      let known := { ← describe search.fileMap? name with isTheorem := true }
      let fields ← setting.compare (mkConstWithFreshMVarLevels name) (simp.isLemma (.decl name))
      return #[toJson known, toJson known.shown] ++ fields
    return toJson (locals ++ definitions ++ theorems)

end Worker
