"""The guard that reads words. The tests of the REPL itself run only where one is built."""

import pytest

from lean_bridge.repl.guard import refusal


@pytest.mark.parametrize(
    "before",
    ["", "!'(' 'a'", "?'(' 'a'", "1'(' 'a'", "'\"' ", 'r"\\" ', "«a\n", "/-/ -/ ", 's!"{'],
)
def test_no_literal_hides_a_command(before):
    verdict = refusal(f'def f := {before}run_cmd pure ()\n-- "\n')
    assert verdict and "`run_cmd`" in verdict.errors[0].text


def test_an_unclosed_string_hides_nothing():
    assert refusal('def f := "unclosed\nrun_cmd pure ()')


def test_words_in_comments_and_strings_do_not_count():
    assert refusal('-- no axiom\ndef f (h\' : p) := "macro" /- an /- IO -/ instance -/') is None
