import os
import re

import pytest

from tests import provers
from vampire_bridge import problems, statements
from vampire_bridge.errors import BadInput, Unsupported
from vampire_bridge.problems import MAX_BYTES, Reader, find_problems, read_problem

CLEAN = "% Café.\nfof(a, axiom,\n  p('A % b')).\nfof(b, conjecture, ? [X] : p(X)).\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", " \t\n\n").encode(),
        CLEAN.strip().encode(),
        CLEAN.replace("p(X))", "'p'(X), file('x.p', b), [note(1)]) /* ). */").encode(),
    ],
)
def test_a_file_as_people_save_it_is_the_same_problem(tmp_path, saved):
    (tmp_path / "saved.p").write_bytes(saved)
    read = read_problem(tmp_path / "saved.p")
    assert read.text == "fof(f1, axiom, p ( 'A % b' )).\nfof(f2, conjecture, ? [ X ] : p ( X )).\n"
    assert read.has_conjecture


def test_includes_are_found_beside_the_file_under_tptp_and_in_the_library(tmp_path, monkeypatch):
    for name, text in {
        "library/Problems/A/near.ax": "cnf(a, axiom, near).",
        "library/Axioms/own.ax": "cnf(a, axiom, own).",
        "named/Axioms/far.ax": "cnf(a, axiom, unwanted).\ncnf('b', axiom, far).",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("TPTP", str(tmp_path / "named"))
    text = "include('near.ax'). include('Axioms/own.ax'). include('Axioms/far.ax', [b])."
    read = provers.problem(tmp_path / "library/Problems/A", text)
    assert re.findall(r"axiom, (\w+)", read.text) == ["near", "own", "far"]
    assert read.origins[2].endswith("far.ax, line 2")
    assert not read.has_conjecture


def test_a_nested_include_may_be_relative_to_the_problem(tmp_path):
    (tmp_path / "axioms").mkdir()
    (tmp_path / "axioms/outer.ax").write_text("include('axioms/inner.ax').")
    (tmp_path / "axioms/inner.ax").write_text("cnf(a, axiom, inner).")
    assert provers.problem(tmp_path, "include('axioms/outer.ax').").text == "cnf(f1, axiom, inner).\n"


@pytest.mark.parametrize(
    ("text", "kind", "named"),
    [
        ("thf(t, type, p: $o).", Unsupported, "line 2: THF"),
        ("tff(t, type, p: $o).", Unsupported, "line 2: TFF"),
        ("fof(a, axiom, $less(a, b)).", Unsupported, "line 2: $less"),
        ("fof(a, axiom, p(1)).", Unsupported, "line 2: 1 is interpreted"),
        ("fof(a, conjecture, p). fof(b, conjecture, q).", Unsupported, "second conjecture"),
        (f"cnf(a, axiom, {'f(' * 500}a{')' * 500}).", Unsupported, "limit of 200"),
        ("fof(a, axiom, $distinct(a, b)).", Unsupported, "write a != b for each pair"),
        ("cnf(a, conjecture, p).", BadInput, "line 2: a clause cannot be a conjecture"),
        ("cnf(a, axoim, p).", BadInput, "line 2: the role 'axoim'"),
        ("cnf(a, axiom, p)", BadInput, "line 2: the statement has no full stop"),
        ("cnf(a, axiom, p(a).", BadInput, "line 2: the statement's brackets"),
        ("cnf(a, axiom, p q).", BadInput, "line 2: the formula is malformed"),
        ("fof(a, axiom, (p) (q)).", BadInput, "line 2: the formula is malformed"),
        ("cnf(a, axiom).", BadInput, "line 2: cnf needs a name, a role and a formula"),
        ("cnf(a, axiom, 'p).", BadInput, "line 2: ' is never closed"),
        ("/* cnf(a, axiom, p).", BadInput, "line 2: /* is never closed"),
        ("fof(a, axiom, p ∧ q).", BadInput, "line 2: '\\u2227' is not printable ASCII"),
        ("theorem t : True", BadInput, "line 2: expected cnf("),
        ("include('absent.ax').", BadInput, "line 2: cannot find absent.ax; set $TPTP"),
        ("include('problem.p').", BadInput, "line 2: problem.p includes itself"),
        ("include('good.ax', [b]).", BadInput, "no formula named b"),
        ("", BadInput, "has no formulas"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_refusal_names_the_file_the_line_and_the_cause(tmp_path, text, kind, named):
    (tmp_path / "good.ax").write_text("cnf(a, axiom, p).")
    with pytest.raises(BadInput, match=re.escape(named)) as caught:
        provers.problem(tmp_path, f"% A comment.\n{text}")
    assert caught.type is kind
    assert "problem.p" in str(caught.value)


def test_utf_16_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "wide.p").write_bytes(CLEAN.encode("utf-16"))
    with pytest.raises(BadInput, match="Save the file as ASCII or UTF-8"):
        read_problem(tmp_path / "wide.p")


def test_a_folder_gives_its_problem_files(tmp_path):
    (tmp_path / "deep").mkdir()
    with pytest.raises(BadInput, match=r"has no \.p or \.tptp file"):
        find_problems([tmp_path])
    for name in ("b.p", "deep/a.tptp", "axioms.ax", "._b.p"):
        (tmp_path / name).touch()
    assert find_problems([tmp_path]) == [tmp_path / "b.p", tmp_path / "deep/a.tptp"]


def test_a_batch_reads_a_shared_include_once_and_keeps_each_name(tmp_path):
    (tmp_path / "base.ax").write_text("fof(7, axiom, p).\nfof('It\\'s', lemma, q).")
    (tmp_path / "more.ax").write_text("include('base.ax').\nfof(c, definition, r).")
    for name in "xy":
        (tmp_path / f"{name}.p").write_text(
            f"include('more.ax'). fof(h, hypothesis, s). fof({name}, conjecture, t)."
        )
    reader = Reader()
    first = reader.read(tmp_path / "x.p")
    (tmp_path / "base.ax").write_text("not read again")
    second = reader.read(tmp_path / "y.p")
    assert [one.name for one in second.axioms] == ["7", r"'It\'s'", "c"]
    assert [one.name for one in second.goals] == ["h", "y"]
    assert all(a is b for a, b in zip(first.axioms, second.axioms, strict=True))
    assert second.axioms[1].where == f"{tmp_path}/base.ax, line 2"
    assert (
        second.keeping([2]).tptp() == "fof(f1, axiom, r).\nfof(f2, hypothesis, s).\nfof(f3, conjecture, t).\n"
    )


@pytest.mark.parametrize(
    ("limit", "value", "named"),
    [
        ("BYTES", 150, "150 bytes"),
        ("FORMULAS", 7, "7 formulas"),
        ("FILES", 6, "6 files"),
        ("DEPTH", 1, "limit of 1"),
    ],
)
def test_an_include_counts_towards_the_limits_each_time(tmp_path, monkeypatch, limit, value, named):
    (tmp_path / "a.ax").write_text("cnf(a, axiom, p). cnf(b, axiom, q).")
    (tmp_path / "b.ax").write_text("include('a.ax'). include('a.ax').")
    assert len(provers.problem(tmp_path, "include('b.ax'). include('b.ax').").origins) == 8
    monkeypatch.setattr(problems, f"MAX_{limit}", value)
    with pytest.raises(Unsupported, match=named):
        read_problem(tmp_path / "problem.p")


def test_input_past_a_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(statements, "parse", None)
    with pytest.raises(Unsupported, match="limit of 200,000 formulas"):
        provers.problem(tmp_path, "cnf(a,axiom,p)." * 200_001)
    os.truncate(tmp_path / "problem.p", MAX_BYTES + 1)
    with pytest.raises(Unsupported, match="limit of 100,000,000 bytes"):
        read_problem(tmp_path / "problem.p")


@pytest.mark.parametrize(
    ("formulas", "found"),
    [
        (["r ( p ( a ) )", "q", "p ( a )"], (2, "p")),
        (["p ( a )", "~ ( p ( a ) != b )"], (1, "p")),
        (["a = 'P'", "! [ X ] : ( q ( X ) => 'P' )"], (1, "'P'")),
        (["( p ( f ( X ) ) & ( a = b ) ) | q", "~ q & f ( a ) = g ( b ) & p ( g ( a ) )"], None),
    ],
)
def test_a_name_that_is_both_a_predicate_and_a_function(formulas, found):
    assert statements.name_in_both_kinds(formulas) == found
