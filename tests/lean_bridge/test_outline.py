import random
import re

import pytest

from lean_bridge import lexing, source, toolchain
from lean_bridge.generator import generate
from lean_bridge.outline import depth, outline, tactic_at, walk
from lean_bridge.tactics import count_tactics

START = "theorem demo : p := by\n  "


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("", 0),
        ("open Nat", 0),
        ("theorem demo : p := ⟨a, b⟩", 1),
        (START + "intro h\n  simp <;> omega", 1),
        (START + "have h : q := f x\n  exact h", 1),
        (START + 'trace "by" -- by\n  /- · by -/ rfl', 1),
        ("theorem demo (i : Fin 3 := by exact 0) : let m := 1; p := by\n  rfl", 1),
        (START + "have h : q := by simp\n  exact h", 2),
        (START + "exact ⟨by simp, by omega⟩", 2),
        (START + "constructor\n  · simp\n  . omega", 2),
        (START + "cases h with\n  | inl a => simp\n  | inr b =>\n    omega", 2),
        (START + "calc a = b := by simp\n    _ = c := rfl", 2),
        (START + "constructor\n  case left =>\n    have h : q := by\n      rfl\n    exact h", 3),
        (START + "induction n with\n  | zero =>\n    constructor\n    · exact f (by simp)", 4),
        ("theorem demo : ∀ n, p n\n  | 0 => rfl\n  | n + 1 => demo n", 1),
        ("theorem demo : p := match n with\n  | 0 => by simp\n  | n + 1 => f n", 1),
        ("theorem demo : p ↔ q where\n  mp := by\n    · simp\n  mpr | .a => by simp", 2),
        (START + "match n with\n  | 0 => simp\n  | n + 1 => omega", 2),
        (START + "exact match n with\n  | 0 => rfl\n  | n + 1 => f n", 1),
        ("theorem aux : q := by\n  · rfl\n\n" + START + "exact aux", 2),
    ],
)
def test_depth(code, expected):
    assert depth(code) == expected


def test_steps_follow_the_layout():
    steps = ["intro a", "simp [a,\n  b]", "cases a", "rfl", "exact f\n    x", "have : q := by\n    skip; rfl"]
    code = START + "{}; {}\n  {} <;>\n    {} -- done\n  {}\n  {}".format(*steps)
    found = outline(code)[0].blocks[0].steps
    assert [code[step.start : step.end] for step in found] == steps
    assert [step.chained for step in found] == [False, False, False, True, False, False]
    assert tactic_at(code, outline(code), code.index("skip")) == "skip"
    assert tactic_at(code, outline(code), code.index("have")) == steps[-1]
    assert tactic_at(code, outline(code), code.index("demo")) == ""


@pytest.mark.parametrize(
    "preamble",
    [
        "/-- A `def`. -/ public ",
        "/-- Doc. -/\n@[simp, grind =, aesop safe (rule_sets := [A])]\npublic nonrec\n",
        "open A in\nset_option a.b true in\ninclude h in\n@[simp] protected ",
        "omit [Inhabited α] in variable (x := 1) in ",
        " ",
    ],
)
@pytest.mark.parametrize(
    "statement",
    [
        "(h : p := by simp) : let a := 1; have b := a; a = b",
        ": f = fun | 0 => 1 | _ => 2",
        ": a = match n with\n    | 0 => 1\n    | _ => 2",
        ":\n    |a| ≤ f fun x => |x|",
        ": f = do\n    let a ← g\n    pure a",
    ],
)
@pytest.mark.parametrize("proof", [" := by\n  here", "\n  | 0 => here", " where\n  a := here"])
def test_the_proof_is_found_after_any_preamble_and_statement(preamble, statement, proof):
    declaration = f"{preamble}theorem demo {statement}{proof}"
    code = f"theorem aux : q := rfl\n{declaration}\npublic theorem last : q := rfl"
    assert code[source.commands(code)[1]] == declaration.lstrip()
    block = list(walk(outline(code)[-2].blocks))[-1]
    assert code[block.start : block.end] == "here"


def test_every_proof_about_lists_in_core_lean_has_an_outline():
    files = sorted((toolchain.setup().root / "src/lean/Init/Data/List").rglob("*.lean"))
    assert files
    for code in (file.read_text(encoding="utf-8") for file in files):
        masked = lexing.mask(code)
        for command in outline(code):
            text = masked[command.start : command.end]
            if count := len(re.findall(r"\btheorem\s", text)):
                proof, blocks = command.blocks[0], list(walk(command.blocks))
                assert count == 1 and all(block.steps for block in blocks), text
                assert re.match(
                    r"\s*($|termination_by|decreasing_by|where)", masked[proof.end : command.end]
                ), text
                openers = re.compile(r"\bby\b").finditer(masked, proof.head, command.end)
                assert {by.start() for by in openers} <= {block.head for block in blocks}, text


def test_masking_hides_comments_and_literals_in_place():
    code = 'a /- b /- c -/ d -/ "e -- \\" f" h\' \'"\' «g h» -- i\nj'
    assert lexing.mask(code) == "a                   \"_________\" h' '_' «___»     \nj"


def test_any_text_has_an_outline():
    rng = random.Random(0)
    proofs = [problem.proof for problem in generate(40, seed=0)]
    noise = [
        "(",
        "⟩",
        "by",
        "·",
        "\n",
        "|",
        "=>",
        ":=",
        "<;>",
        ";",
        "calc",
        "with",
        "/-",
        '"',
        "first",
        "try",
        *("where", "match", "fun", "have", "\n|"),
    ]
    for _ in range(1000):
        code = rng.choice(proofs)
        for _ in range(3):
            at = rng.randrange(len(code))
            code = f"{code[:at]} {rng.choice(noise)} {code[at + rng.randrange(20) :]}"
        count_tactics(code)
        for block in walk([block for command in outline(code) for block in command.blocks]):
            bounds = [block.start, *(edge for step in block.steps for edge in (step.start, step.end))]
            assert bounds == sorted(bounds), code


@pytest.mark.parametrize(
    "unit", ["(", "(by ", "· ", "have : p := by ", "try ", "exact fun | a => ", "exact have : p := by "]
)
def test_nesting_beyond_pythons_stack_is_cut_off(unit):
    code = START + unit * 1200 + "rfl" + ")" * 1200
    assert 1 <= depth(code) <= 61
    assert count_tactics(code)["rfl"] == 0


@pytest.mark.parametrize(
    ("code", "counts"),
    [
        (START + "intro h\n  simp [omega] <;> omega; omega", {"intro": 1, "simp": 1, "omega": 2}),
        ("rw [h]\nexact?", {"rw": 1, "exact?": 1}),
        (START + '-- simp\n  trace "sorry" /- ring -/', {"trace": 1}),
        (START + "have h : q := sorry\n  · sorry", {"have": 1, "sorry": 2}),
        (START + "exact ⟨by decide, rfl⟩", {"exact": 1, "decide": 1}),
        (START + "cases h with\n  | inl a => simp\n  | inr b => simp", {"cases": 1, "simp": 2}),
        (
            START + "first | (simp; ring) | try omega",
            {"first": 1, "simp": 1, "ring": 1, "try": 1, "omega": 1},
        ),
        (START + "all_goals\n    simp\n    omega", {"all_goals": 1, "simp": 1, "omega": 1}),
        ("theorem demo : p := rfl", {}),
        ("theorem demo : p := match n with\n  | 0 => rfl\n  | _ => by simp", {"simp": 1}),
        ("", {}),
    ],
)
def test_tactic_counts(code, counts):
    assert count_tactics(code) == counts
