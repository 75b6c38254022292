"""Bad input gets status 2 and a message that names the cause, before anything is compiled or written."""

import json
import logging

import jax
import pytest

from plpo_jax.cli import main as cli
from plpo_jax.cli import options, train
from plpo_jax.errors import UsageError
from tests import toy

ROW = {"id": "a", "header": "", "statement": "theorem t : True := by"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    toy.write_model(folder / "model")
    (folder / "good.jsonl").write_text(json.dumps(ROW) + "\n")
    (folder / "torn.jsonl").write_text(json.dumps(ROW) + "\n{\n")
    (folder / "mathlib.jsonl").write_text(json.dumps(ROW | {"header": "import Mathlib\n"}) + "\n")
    (folder / "typo.toml").write_text("learning_rte = 1")
    return folder


TRAIN = "train plpo --model model --problems good.jsonl --out out"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("trian", "'trian' is not a command"),
        (f"{TRAIN} --problems nowhere.jsonl", "nowhere.jsonl"),
        (f"{TRAIN} --problems torn.jsonl", "torn.jsonl, line 2"),
        (f"{TRAIN} --problems mathlib.jsonl", "--lean-project"),
        (f"{TRAIN} --model nowhere", "model nowhere"),
        (f"{TRAIN} --model .", "config.json"),
        (f"{TRAIN} --colour red", "--colour"),
        (f"{TRAIN} --group-size 1", "a group of one"),
        (f"{TRAIN} --temperature 0", "--temperature"),
        (f"{TRAIN} --learning-rate nan", "--learning-rate"),
        (f"{TRAIN} --advantage pass-at-k --k 8", "--group-size 8"),
        (f"{TRAIN} --loss ppo", "--loss ppo"),
        (f"{TRAIN} --task math:pi", "--task math:pi"),
        (f"{TRAIN} --holdout 1", "--holdout 1"),
        (f"{TRAIN} --tensor-parallel 3", "number of devices"),
        (f"{TRAIN} --max-prompt-tokens 2", "--max-prompt-tokens 2"),
        (f"{TRAIN} --config typo.toml", "did you mean learning_rate"),
        (f"{TRAIN} --config nowhere.toml", "nowhere.toml"),
        (f"{TRAIN} --out good.jsonl", "is a file"),
        (f"{TRAIN} --flawed-proofs good.jsonl", "--refinement-share"),
        (f"{TRAIN} --flawed-proofs good.jsonl --refinement-share 1", "has a flawed_proof"),
        ("eval --model model --problems good.jsonl --rounds 0", "--rounds"),
        ("report nowhere --out out", "nowhere"),
        ("train ppo --model model --out out", "ppo"),
        ("train plpo --model model --out out", "--problems"),
        ("sft --model model --problems good.jsonl --out out", "has a proof"),
        ("eval --model model --problems good.jsonl --split test", "split"),
        ("eval --model model --problems good.jsonl --max-prompt-tokens 2 --out out", "--max-prompt-tokens 2"),
        ("export model --out out", "not a run"),
        ("verify good.jsonl", "good.jsonl, line 1"),
        ("repair nowhere.jsonl", "nowhere.jsonl"),
    ],
)
def test_bad_input(files, monkeypatch, capsys, caplog, command, named):
    monkeypatch.chdir(files)
    with jax.log_compiles(), caplog.at_level(logging.WARNING, "jax"):
        try:
            status = cli.main(command.split())
        except SystemExit as stop:
            status = stop.code
    output = capsys.readouterr()
    assert (status, output.out) == (2, "")
    assert named in output.err
    assert "Compiling" not in caplog.text
    assert not (files / "out").exists()


def parse(*arguments):
    return options.parse(train.Options, "plpo train", arguments)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.toml",
            'model = "m"\nprompts = 5\nlearning_rate = 3e-6\nremat = false\ntactics = ["simp_all", "ring"]\n',
        ),
        ("a.yaml", "model: m\n\nPrompts: 5\nlearning-rate: 3e-6\nremat: false\ntactics: [simp_all, ring]\n"),
        (
            "a.json",
            '{"model": "m", "prompts": 5,\n"learning_rate": 3e-6, "remat": false, "tactics": ["simp_all", "ring"]}',
        ),
    ],
)
def test_flags_override_the_config_which_overrides_scale_and_preset(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    parsed = parse(
        "gspo-sum", "--out", "o", "--prompts", "7", "--scale", "tiny", "--config", str(tmp_path / name)
    )
    settings = parsed.training
    assert (settings.schedule.prompts, settings.optimiser.learning_rate, settings.schedule.temperature) == (
        7,
        3e-6,
        1,
    )
    assert (parsed.model, parsed.lean.tactics, settings.devices.remat) == ("m", ("simp_all", "ring"), False)
    assert (settings.objective.loss, settings.objective.rejection) == ("gspo", "sum")


@pytest.mark.parametrize(
    "text", ["[" * 20_000, "a: 1\n" * 20_000, "- 1", "seed: {a: 1}", "seed: [1"], ids=range(5)
)
def test_a_config_that_cannot_be_used_is_named(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UsageError, match=r"a\.yaml"):
        parse("plpo", "--config", str(tmp_path / "a.yaml"))


def test_the_defaults_are_the_papers():
    settings = parse("plpo", "--model", "m", "--out", "o").training
    schedule = settings.schedule
    assert (schedule.prompts, schedule.group_size, schedule.minibatch, schedule.temperature) == (
        64,
        8,
        8,
        0.6,
    )
    assert (settings.optimiser.learning_rate, settings.limits.max_response_tokens) == (1e-6, 3072)
