"""What a response may use. Both back ends enforce these lists."""

AXIOMS = ("propext", "Classical.choice", "Quot.sound")

NATIVE_AXIOMS = ("Lean.ofReduceBool", "Lean.ofReduceNat", "Lean.trustCompiler")
"""Allowed on request, with the axioms that newer versions of Lean make for each `native_decide`."""

OPTIONS = (
    "maxHeartbeats",
    "maxRecDepth",
    "maxSynthPendingDepth",
    "synthInstance",
    "exponentiation.threshold",
    "autoImplicit",
    "relaxedAutoImplicit",
    "tactic.hygienic",
    "backward",
    "linter",
    "pp",
)
"""Each also allows the options under it, as `pp` allows `pp.all`."""

ATTRIBUTES = ("simp", "grind", "ext", "norm_cast", "push_cast", "reducible", "irreducible", "inline")

FORBIDDEN = (
    # These run the response's own code.
    *("run_tac", "run_conv", "by_elab", "eval%", "idbg"),
    *("unsafeIO", "unsafeEIO", "unsafeBaseIO", "unsafeCast"),
    # These read or write files.
    *("include_str", "bv_check", "bv_decide?", "graphviz"),
    # These come with Mathlib and call web services.
    *("polyrith", "#leansearch", "#loogle", "#moogle", "#search", "#statesearch"),
)

MAX_MESSAGES = 1_000
MAX_OUTPUT = 1_000_000
"""A proof that prints more messages or more bytes than these is a flood."""
