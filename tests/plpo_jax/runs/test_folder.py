import json

import pytest

from plpo_jax.errors import UsageError
from plpo_jax.runs import folder, identity
from plpo_jax.settings import Devices, Schedule, TrainSettings


def claim(out, *groups, kind="train", **inputs):
    with folder.claim(out, kind, identity.describe(*groups, **inputs)):
        return folder.read_manifest(out)


def test_placement_may_change_and_the_experiment_may_not(tmp_path):
    claim(tmp_path, TrainSettings())
    moved = TrainSettings(schedule=Schedule(iterations=5000), devices=Devices(tensor_parallel=2))
    assert claim(tmp_path, moved)["placement"]["iterations"] == 5000
    with pytest.raises(UsageError, match="--seed was 0 and is now 1; --group-size was 8 and is now 4"):
        claim(tmp_path, TrainSettings(schedule=Schedule(seed=1, group_size=4)))
    with pytest.raises(UsageError, match="plpo train"):
        claim(tmp_path, TrainSettings(), kind="sft")


def test_an_input_may_move_but_not_change(tmp_path):
    (tmp_path / "a").write_text("rows")
    claim(tmp_path / "run", problems=tmp_path / "a")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    claim(tmp_path / "run", problems=moved)
    moved.write_text("more rows")
    with pytest.raises(UsageError, match="--problems was"):
        claim(tmp_path / "run", problems=moved)


def test_a_second_writer_is_refused(tmp_path):
    with (
        folder.claim(tmp_path, "train", identity.describe()),
        pytest.raises(UsageError, match="another process"),
    ):
        claim(tmp_path)
    assert claim(tmp_path)["version"] == 1


def test_files_that_are_not_a_runs_are_left_alone(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(UsageError, match=r"holds metrics\.jsonl"):
        claim(tmp_path)
    assert (tmp_path / "metrics.jsonl").read_text() == "mine"


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(UsageError, match="format 99"):
        claim(tmp_path)
