"""Each Python call is its command: the same settings, the same folder, and either resumes the other."""

import json
import shutil
import typing
from functools import partial

import pytest

import plpo_jax
from lean_bridge import LeanPool
from plpo_jax import BadInput, flags, keywords, losses, presets
from plpo_jax.cli import main as cli
from plpo_jax.cli import options, train
from plpo_jax.proving import attempting, runs
from plpo_jax.proving.policy.pipeline import ProverRun
from plpo_jax.runs.records import read_rows
from tests import toy

SIZES = {"prompts": 2, "group_size": 4, "max_prompt_tokens": 12, "max_response_tokens": 8, "lora_rank": 2}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SIZES.items()]


class Fewer(toy.Letters):
    def __init__(self, count=5):
        self.count = count

    def prompts(self):
        return super().prompts()[: self.count]


def manifest(folder):
    return json.loads((folder / "run.json").read_bytes())


def files(folder):
    inside = ("checkpoints", "tensorboard")
    return {p.relative_to(folder) for p in folder.rglob("*") if p.relative_to(folder).parts[0] not in inside}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    toy.write_model(folder / "model")
    call = partial(plpo_jax.train, "gspo", model=str(folder / "model"), task=toy.Letters(), **SIZES)
    return folder, call, call(out=str(folder / "call"), iterations=1)


def test_a_call_leaves_the_commands_folder_and_the_command_resumes_it(trained, tmp_path):
    folder, _, rows = trained
    command = ["train", "gspo", f"--model={folder}/model", "--task=tests.toy:Letters", *FLAGS]
    assert cli.main([*command, f"--out={tmp_path}/command", "--iterations=1"]) == 0
    assert manifest(tmp_path / "command") == manifest(folder / "call")
    assert files(tmp_path / "command") == files(folder / "call")
    assert toy.without_times(read_rows(tmp_path / "command" / "metrics.jsonl")) == toy.without_times(rows)
    assert manifest(folder / "call")["notes"]["preset"] == "gspo"

    copy = shutil.copytree(folder / "call", tmp_path / "copy")
    assert cli.main([*command, f"--out={copy}", "--iterations=2"]) == 0
    assert read_rows(copy / "metrics.jsonl")[:1] == rows


def test_a_resume_refuses_another_model_task_or_loss(trained, tmp_path):
    folder, call, _ = trained
    other = shutil.copytree(folder / "model", tmp_path / "model")
    (other / "config.json").write_text((other / "config.json").read_text() + " ")
    for change, named in [
        ({"model": other}, "--model"),
        ({"task": Fewer()}, "--task"),
        ({"loss": losses.plpo}, "--loss"),
    ]:
        with pytest.raises(BadInput, match=f"different experiment: .*{named} was"):
            call(out=folder / "call", iterations=2, **change)
    with pytest.raises(BadInput, match="top level of a module"):
        call(out=tmp_path / "out", loss=partial(losses.plpo, eps_low=0.1))


def test_a_lora_run_is_evaluated_with_its_own_limits_and_a_task_is_known_by_its_prompts(trained, tmp_path):
    evaluate = partial(plpo_jax.evaluate, str(trained[0] / "call"), out=tmp_path, samples=4)
    assert evaluate(task=Fewer(5))["problems"] == 5
    stored = manifest(tmp_path)["experiment"]
    assert (stored["max_prompt_tokens"], stored["max_response_tokens"]) == (12, 8)
    with pytest.raises(BadInput, match="the task content was"):
        evaluate(task=Fewer(6))


def test_eval_takes_a_runs_style_and_limits_unless_told_otherwise_or_already_begun(trained, tmp_path):
    from plpo_jax.cli import eval as command

    run, begun = shutil.copytree(trained[0] / "call", tmp_path / "run"), tmp_path / "begun"
    stored = manifest(run)
    stored["experiment"] |= {"prompt_style": "reasoning", "system_prompt": "Be brief."}
    (run / "run.json").write_text(json.dumps(stored))
    begun.mkdir()
    earlier = {"prompt_style": "auto", "max_response_tokens": 3072}
    (begun / "run.json").write_text(json.dumps(stored | {"kind": "eval", "experiment": earlier}))

    def seen(*arguments):
        given = flags.values(options.parse(command.Options, "plpo", list(map(str, arguments))))
        return [given[name] for name in ("model", "prompt_style", "system_prompt", "max_response_tokens")]

    assert seen(run) == seen("--model", run) == [str(run), "reasoning", "Be brief.", 8]
    assert seen(run, "--max-response-tokens", 5)[1:] == ["reasoning", "Be brief.", 5]
    assert seen(run, "--scale", "tiny")[1:] == ["reasoning", "Be brief.", 64]
    assert seen(run, "--prompt-style", "completion")[1:] == ["completion", None, 8]
    assert seen(run, "--out", begun)[1:] == ["auto", None, 3072]


def test_a_resume_notices_another_lean(tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text('{"id": 1, "statement": "theorem t : True := by", "response": ""}\n')
    evaluate = partial(plpo_jax.evaluate, problems=tmp_path / "a.jsonl", generations=tmp_path / "a.jsonl")
    evaluate(out=tmp_path / "out")
    stored = manifest(tmp_path / "out")
    assert (stored["experiment"]["lean_backend"], stored["experiment"]["lean_version"][:2]) == (
        "worker",
        "4.",
    )
    monkeypatch.setattr(LeanPool, "describe", lambda _: {"lean_version": "4.9.0", "lean_backend": "repl"})
    with pytest.raises(BadInput, match=r"Lean version was .* now '4.9.0'; the Lean back end was 'worker'"):
        evaluate(out=tmp_path / "out")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rte": 1}, "did you mean learning_rate"),
        ({"prompts": 2.5}, "prompts must be a whole number"),
        ({"prompts": True}, "prompts must be a whole number"),
        ({"repair": True}, "repair must be one of off, conditioned, always"),
        ({"eps_low": -0.1}, "--eps-low must be 0 or more"),
        ({"out": "gs://bucket/run"}, "gs://bucket/run is a URL"),
        ({"max_response_tokens": 10**9}, "--max-response-tokens"),
    ],
)
def test_a_keyword_that_cannot_be_used_is_named(trained, tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=message):
        trained[1](**{"out": "out"} | settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("preset", typing.get_args(presets.Preset))
def test_keywords_and_flags_give_the_same_settings(preset, tmp_path):
    (tmp_path / "a.yaml").write_text(
        "repair: off\nremat: no\nsplit: no\nseed: 010\nkl-weight: 1e-3\neps_high:\n"
    )
    given = {"model": "m", "out": "o", "scale": "tiny", "prompts": 3, "config": str(tmp_path / "a.yaml")}
    built = flags.values(flags.build(runs.TrainRun, {"preset": preset, **given}))
    parsed = options.parse(train.Options, "plpo", [preset, *(f"--{k}={v}" for k, v in given.items())])
    assert built == flags.values(parsed)
    read = [built[name] for name in ("repair", "remat", "split", "seed", "kl_weight", "eps_high")]
    assert read == ["off", False, "no", 10, 1e-3, None]


@pytest.mark.parametrize(
    ("call", "typed", "kind"),
    [
        (plpo_jax.fine_tune, keywords.SftKeywords, runs.SftRun),
        (plpo_jax.train, keywords.TrainKeywords, runs.TrainRun),
        (plpo_jax.evaluate, keywords.EvalKeywords, attempting.EvalRun),
        (plpo_jax.prove, keywords.ProveKeywords, attempting.ProveRun),
        (plpo_jax.train_prover, keywords.ProverKeywords, ProverRun),
    ],
)
def test_the_typed_keywords_are_the_commands_flags(call, typed, kind):
    named = set(call.__annotations__) - {"settings", "return"}
    wanted = {name: own for name, own in flags.kinds(kind).items() if name not in named}
    declared = typing.get_type_hints(typed)
    assert declared.keys() == wanted.keys()
    assert [name for name, own in wanted.items() if leaves(own) - leaves(declared[name])] == []


def leaves(kind):
    parts = [part for part in typing.get_args(kind) if not isinstance(part, list)]
    return set().union(*map(leaves, parts)) - {...} if parts else {kind}
