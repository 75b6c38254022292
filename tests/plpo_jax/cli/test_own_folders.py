"""A user's own `experiments/` and `gnn/` folders, which have the names of two installed packages."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from plpo_jax.models import hugging_face, weights
from plpo_jax.models.config import ModelConfig
from plpo_jax.models.tokenizer import train_tokenizer
from tests import toy

MINE = """
from plpo_jax.losses import plpo as loss
from tests.toy import Letters
"""


@pytest.fixture
def folder(tmp_path):
    for package in ("experiments", "gnn"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "mine.py").write_text(MINE)
    return tmp_path


def make_packages(folder):
    for package in ("experiments", "gnn"):
        (folder / package / "__init__.py").touch()


def run(folder, *command, first=()):
    """The checkout is on the path ahead of the working directory, as an installed wheel is."""
    path = os.pathsep.join([*first, str(toy.ROOT)])
    return subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, text=True, capture_output=True
    )


def plpo(folder, arguments):
    return run(folder, Path(sys.executable).with_name("plpo"), *arguments.split(), first=["."])


def test_training_takes_a_loss_and_a_task_from_them(folder):
    make_packages(folder)
    tokenizer = train_tokenizer(["abcd"], 260)
    config = ModelConfig(vocab=tokenizer.size, embed=8, mlp=8, layers=1, heads=1, kv_heads=1, head_dim=8)
    hugging_face.export(folder / "model", config, tokenizer, weights.initialise(config, 0))
    own = "--loss experiments.mine:loss --task gnn.mine:Letters"
    sizes = "--iterations 1 --prompts 2 --group-size 2 --minibatch 2 --max-prompt-tokens 8 --max-response-tokens 4"
    done = plpo(folder, f"train plpo --model model --out run {own} {sizes}")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("packages", [False, True])
@pytest.mark.parametrize("first", [[], ["."]])
def test_the_users_modules_are_found_wherever_they_are_on_the_path(folder, packages, first):
    if packages:
        make_packages(folder)
    for package in ("experiments", "gnn"):
        (folder / package / "mine.py").write_text("from .inputs import name")
        (folder / package / "inputs.py").write_text(f"name = 'my {package}'")
    code = "from plpo_jax.plugins import load; print([load(f'{p}.mine:name', '') for p in ('experiments', 'gnn')])"
    done = run(folder, sys.executable, "-P", "-c", code, first=first)
    assert done.stdout == "['my experiments', 'my gnn']\n", done.stderr


def test_a_users_script_imports_from_a_plain_folder(folder):
    (folder / "experiments" / "mine.py").write_text("print('mine')")
    assert run(folder, sys.executable, "-m", "experiments.mine").stdout == "mine\n"


def test_the_lemma_commands_name_the_folder_that_hides_their_package(folder):
    assert plpo(folder, "lemmas --help").returncode == 0
    make_packages(folder)
    assert "lemmas" in plpo(folder, "--help").stdout
    done = plpo(folder, "lemmas --help")
    assert done.returncode == 2
    assert f"{folder / 'gnn'} hides the installed package gnn" in done.stderr
