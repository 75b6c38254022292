/- Goals, kept with the state that they belong to, so that any number of tactics can be tried on each. -/
import Worker.Library
import Worker.Place
open Lean Elab Meta

namespace Worker

structure Goal where
  context : Core.Context
  core : Core.State
  terms : Meta.State
  id : MVarId
  declaration? : Option Name

def Goal.run (goal : Goal) (action : MetaM α) : CheckM (α × Goal) := do
  let context := { goal.context with cancelTk? := (← read).cancel?, initHeartbeats := ← IO.getNumHeartbeats }
  -- Entering the options makes the context take its limits from them.
  let action := MonadWithOptions.withOptions (fun options => options) (goal.id.withContext action)
  match ← ((action.run {} goal.terms).run context goal.core).toBaseIO with
  | .ok ((result, terms), core) => return (result, { goal with terms, core })
  | .error exception =>
    -- Printing a failure, with its goal, can cost more than the tactic did. A search needs only its place.
    let spent := exception.toMessageData.hasTag (· == `runtime.maxHeartbeats)
    reject (if spent then "heartbeats" else "error") "The tactic fails."
      (context.fileMap.toPosition (exception.getRef.getPos?.getD 0))

def Goal.read (goal : Goal) (action : MetaM α) : CheckM α := (·.1) <$> goal.run action

/-- The goal that a piece of a proof faced. The declaration is not among its hypotheses, so it cannot cite itself. -/
def Goal.ofInfo? (context : ContextInfo) (info : Info) : IO (Option Goal) := do
  let (mctx, make) : MetavarContext × MetaM MVarId ← match info with
    | .ofTacticInfo { mctxBefore, goalsBefore := id :: _, .. } => pure (mctxBefore, pure id)
    | .ofTermInfo { lctx, expectedType? := some type, .. } => pure (context.mctx, withLCtx' lctx do
        withLocalInstances lctx.decls.toList.reduceOption do
          return (← mkFreshExprSyntheticOpaqueMVar type).mvarId!)
    | _ => return none
  let { options, currNamespace, openDecls, fileMap, ngen, .. } := context
  let surroundings : Core.Context :=
    { fileName := "proof", fileMap, currNamespace, openDecls, options := debug.skipKernelTC.set options true,
      initHeartbeats := ← IO.getNumHeartbeats }
  let prepare : MetaM MVarId := do
    let id ← make
    id.tryClearMany ((← id.getDecl).lctx.getFVarIds.filter ((← id.getDecl).lctx.get! · |>.isAuxDecl))
  let start := { env := context.env.setExporting false, ngen, auxDeclNGen := { namePrefix := `_hole } }
  let .ok ((id, terms), core) ← ((prepare.run {} { mctx }).run surroundings start).toBaseIO | return none
  return some { context := surroundings, core, terms, id, declaration? := context.parentDecl? }

def hypotheses : MetaM (Array LocalDecl) :=
  return (← getLCtx).decls.toArray.reduceOption.filter (!·.isImplementationDetail)

/-- The target, and the types of the hypotheses. -/
def typesOf (id : MVarId) : MetaM (Array Expr) := do
  (#[← id.getType] ++ (← hypotheses).map (·.type)).mapM instantiateMVars

/-- Fresh names for what `intro` would bring in. -/
partial def introductions (type : Expr) (names : Array Name := #[]) : MetaM (Array Name) := do
  let .forallE name domain body info := type.consumeMData | return names
  let unnamed := if ← isProp domain then `h else `x
  let wanted := if name.hasMacroScopes then unnamed else name
  let name := (← getLCtx).getUnusedName wanted
  withLocalDecl name info domain fun x => introductions (body.instantiate1 x) (names.push name)

/-- The hypotheses that `cases` can take apart, by the names that they have after `expose_names`. -/
def splittable (target : Expr) : MetaM (Array Json) := do
  let hidden ← getLCtx
  withExposedNames do (← hypotheses).filterMapM fun decl => do
    let some (.inductInfo type) := (← whnfD decl.type).getAppFn.constName?.bind (← getEnv).find? | return none
    if isClass (← getEnv) type.name || type.name == ``Eq then return none
    return some <| json% {
      name: $(decl.userName.toString), type: $(type.name.toString), recursive: $(type.isRec),
      constructors: $(type.numCtors), isProof: $(← isProp decl.type), inTarget: $(target.containsFVar decl.fvarId),
      hidden: $(decl.userName != (hidden.get! decl.fvarId).userName) }

/-- The goal as the binders and the type of a theorem. -/
def signatureOf (target : Expr) : MetaM String := withExposedNames do
  let binders ← (← hypotheses).mapM fun decl => do
    let type ← ppExpr decl.type
    return if (← isClass? decl.type).isSome then f!"[{type}] " else f!"({decl.userName} : {type}) "
  return (Format.join binders.toList ++ f!": {← ppExpr target}").pretty 1000

def Goal.describe (goal : Goal) (handle : Nat) (fileMap : FileMap) : CheckM Json := goal.read do
  let types ← typesOf goal.id
  let target := types[0]!
  let used := (types.flatMap (·.getUsedConstants)).toList.eraseDups.toArray
  let definitions ← (← used.filterM isPlainDefinition).mapM (Worker.describe fileMap)
  return json% {
    handle: $handle, text: $((← ppGoal goal.id).pretty 100), signature: $(← signatureOf target),
    isProof: $(← isProp target), isClosed: $(!types.any (·.hasExprMVar)),
    head: $(target.consumeMData.getAppFn.constName?.elim "" toString),
    introductions: $((← introductions target).map toString), variables: $(← splittable target),
    definitions: $definitions }

def parseProof (env : Environment) (input : Parser.InputContext) : CheckM Syntax := do
  let parser := Parser.andthenFn Parser.whitespace (Parser.categoryParserFnImpl `term)
  let state := parser.run input { env, options := {} } (Parser.getTokenTable env)
    (Parser.mkParserState input.fileMap.source)
  let stx := state.stxStack.back
  unless state.allErrors.isEmpty && input.atEnd state.pos && stx.isOfKind ``Parser.Term.byTactic do
    reject "error" "The proof does not parse." (input.fileMap.toPosition state.pos)
  return stx

/-- What search tactics such as `exact?` have offered. -/
partial def suggestionsIn (trees : Array InfoTree) : Array String :=
  trees.flatMap fun
    | .context _ inner => suggestionsIn #[inner]
    | .node (.ofCustomInfo { value, .. }) _ => (value.get? Tactic.TryThis.TryThisInfo).toArray.map (·.edit.newText)
    | .node _ children => suggestionsIn children.toArray
    | .hole _ => #[]

/-- The goals that are left, and the suggestions made. With `recover`, Lean goes on after a block has failed
and reports open goals as errors, as it does in a file. -/
def Goal.step (goal : Goal) (proof : String) (recover : Bool) : CheckM (List MVarId × Array String × Goal) := do
  let input := Parser.mkInputContext proof "proof"
  let stx ← parseProof goal.core.env input
  let policy := (← MonadReader.read).toPolicy
  requireGuard input (guardTree policy stx)
  let stx := capHeartbeats policy.heartbeats (stripModifiers #[] stx)
  let tactics : TermElabM (List MVarId) := withRef stx do
    if recover then Term.withSynthesize (Term.runTactic goal.id stx .term) *> addTraceAsMessages *> pure []
    else Term.withSynthesize (Tactic.run goal.id (Tactic.withoutRecover (Tactic.evalTactic stx[1])))
  let goal := { goal with context.fileMap := input.fileMap, core.infoState := { enabled := proof.contains '?' } }
  let (left, after) ← goal.run (tactics.run' { declName? := goal.declaration?, errToSorry := recover })
  if recover then record after.core.messages *> rejectErrors
  else if after.core.messages.hasErrors then reject "error"
  return (left, suggestionsIn after.core.infoState.trees.toArray,
    { after with core.messages := {}, core.infoState := { enabled := false } })

end Worker
