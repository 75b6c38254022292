"""The module names of the first release."""

import importlib
import subprocess
import sys

import pytest

from tests import toy

RELEASED = {
    "experiments": "attempts cli inputs miniature options presets report tables",
    "experiments.commands": "demo dry_run eval export lemmas problems repair report setup sft train verify",
    "experiments.commands.lemmas": "church collect compare demo derive eval prove train",
    "experiments.lemmas": "efforts inputs pipeline plots results settings trial",
    "experiments.report": "drawing page plots runs tables",
}


@pytest.mark.parametrize("package", RELEASED)
def test_an_old_name_gives_the_module_itself(package):
    for name in RELEASED[package].split():
        module = getattr(__import__(package, fromlist=[name]), name)
        assert module.__name__.startswith(("plpo_jax.", "gnn."))
        assert module.__spec__.name == module.__name__
        assert module is importlib.import_module(f"{package}.{name}") is sys.modules[module.__name__]


@pytest.mark.parametrize("name", ["experiments.nothing", "experiments.commands.nothing"])
def test_a_name_that_never_was_is_not_found(name):
    with pytest.raises(ModuleNotFoundError, match=name):
        importlib.import_module(name)


def test_the_package_still_runs_the_command():
    printed = subprocess.check_output(
        [sys.executable, "-m", "experiments", "--help"], cwd=toy.ROOT, text=True
    )
    assert printed.startswith("usage: plpo COMMAND")
