import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.clause_strategies import literal_lists, seeded
from tests.provers import clauses
from vampire_bridge.clauses import Literal, Term, canonical, parse, show, size, smallest_new, variant_key


def names(term):
    return [term.name, *(name for argument in term.arguments for name in names(argument))]


@seeded
@given(literal_lists)
def test_printing_and_parsing_change_only_the_names_of_variables(literals):
    parsed = parse(show(literals))
    before, after = ([name for one in side for name in names(one.atom)] for side in (literals, parsed))
    pairs = set(zip(before, after, strict=True))
    assert [one.positive for one in parsed] == [one.positive for one in literals]
    assert len(pairs) == len(set(before)) == len(set(after))
    assert all(old == new or (old.isupper() and new.isupper()) for old, new in pairs)
    assert show(parsed) == show(literals)
    assert size(show(literals)) == sum(name != "=" for name in before)


@seeded
@given(st.text("pX(),|~=! '\\", max_size=12))
def test_any_text_is_a_clause_or_a_value_error(text):
    try:
        literals = parse(text)
    except ValueError:
        return
    assert parse(show(literals)) == parse(canonical(text))


def test_nesting_beyond_the_stack_is_a_value_error():
    with pytest.raises(ValueError, match="nested too deeply"):
        parse("f(" * 5000 + "a" + ")" * 5000)


def test_structure():
    x, a = Term("X0"), Term("a")
    assert parse(canonical("~ p(Y, a) | Y != a")) == (
        Literal(False, Term("p", (x, a))),
        Literal(False, Term("=", (x, a))),
    )


@pytest.mark.parametrize("text", ["", "p q", "p(a", "p(a))", "p|", "p()", "a=b=c", "p&q"])
def test_leftover_or_missing_input_is_refused(text):
    with pytest.raises(ValueError, match="expected"):
        parse(text)


def test_variants_share_a_key_and_other_clauses_do_not():
    one, same, other = map(variant_key, clauses("p(X)|f(X)=Y", "B=f(A)|p(A)", "p(Y)|f(X)=Y"))
    assert one == same != other


def test_only_small_new_and_useful_clauses_are_offered():
    found = [
        "p(f(a))",
        "a = a",
        "q | ~q",
        "$true",
        "r(Y) | s",
        "s | r(Z)",
        "b = a",
        "p(f(f(a)))",
        "t",
        "$false",
    ]
    assert tuple(smallest_new(found, clauses("a=b"), 3)) == clauses("$false", "t", "p(f(a))", "r(X)|s")
