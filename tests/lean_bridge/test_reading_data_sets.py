"""Which sources are Hugging Face data sets, and how those load."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from lean_bridge.errors import BadInput
from lean_bridge.reading import read_problems
from tests.lean_bridge.rows import PROBLEMS, ROWS, lines


@pytest.fixture
def requests(monkeypatch, tmp_path):
    """What a stand-in for `datasets` is asked to load. It finds nothing."""
    asked = []

    def load_dataset(*arguments):
        asked.append(arguments)
        raise ConnectionError("offline")

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    return asked


@pytest.mark.parametrize(
    "source",
    [
        "a.jsonl",
        "problems",
        "dta/a.jsonl",
        "dta/a.jsnl",
        "data/tset",
        "./dta/set",
        "a/b/c",
        "~/no/such",
        Path("a/b"),
    ],
)
def test_a_mistyped_path_is_missing_and_is_not_looked_up(requests, source):
    with pytest.raises(BadInput, match=r": no such file or folder$"):
        read_problems(source)
    assert requests == []


@pytest.mark.parametrize(
    ("source", "asked"),
    [
        ("AI-MO/Set-v1.5", ("AI-MO/Set-v1.5", None)),
        ("a/b:lite", ("a/b", "lite")),
        ("hf:data/b.c", ("data/b.c", None)),
    ],
)
def test_a_data_set_name_goes_to_the_loader(requests, source, asked):
    with pytest.raises(BadInput, match="did not load as a Hugging Face data set: offline"):
        read_problems(source)
    assert requests == [asked]


def test_a_data_set_name_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(BadInput, match=r"no such file or folder.*pip install datasets"):
        read_problems("owner/name")


def test_the_real_loader_on_a_local_data_set(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "train.jsonl").write_text(lines([ROWS[0] | {"other": [1]}]), "utf-8")
    (tmp_path / "set" / "test.jsonl").write_text(lines([ROWS[1] | {"split": "", "other": [2]}]), "utf-8")
    assert list(read_problems(f"hf:{tmp_path / 'set'}")) == PROBLEMS
    assert list(read_problems(f"hf:{tmp_path / 'set'}", "test")) == PROBLEMS[1:]
