import json
import logging
from dataclasses import replace
from types import SimpleNamespace

import jax
import pytest

from experiments.benchmarks.speed.contests import SHAPES
from plpo_jax import flags
from plpo_jax.cli.options import parse
from plpo_jax.models import hugging_face, sharding
from plpo_jax.runs import identity, tuning
from plpo_jax.settings import Auto, Devices, Limits, Optimiser
from plpo_jax.training.train import train
from tests import toy
from tests.plpo_jax.training.test_train import PARAMS, settings

QWEN = hugging_face.read_config(SHAPES / "qwen2.5-1.5b")
WORK = tuning.Work(QWEN, Limits(), Optimiser(), groups=8, group_size=8)


def chosen(gigabytes, work=WORK, compiled=None, **given):
    mesh = sharding.make_mesh(devices=jax.devices()[:1])
    return tuning.choose(
        work, Devices(**given), compiled=compiled, mesh=mesh, memory=gigabytes * 10**9
    ).devices


def test_less_memory_gives_smaller_batches_and_then_recomputation():
    large, small = chosen(140), chosen(38)
    assert (large.dtype, large.remat, large.micro_batch_tokens, large.sample_batch) == (
        "bfloat16",
        False,
        4096,
        512,
    )
    assert small.remat and 8 <= small.sample_batch < 128 and small.sample_batch % 8 == 0
    assert chosen(38, WORK._replace(optimiser=Optimiser(lora_rank=8))).sample_batch > small.sample_batch
    assert chosen(1).sample_batch == 8


def test_a_given_setting_stays_even_if_it_equals_the_fallback():
    given = {"dtype": "float32", "remat": True, "micro_batch_tokens": 512, "sample_batch": 128}
    assert chosen(140, **given) == Devices(**given)
    parsed = parse(Devices, "plpo", ["--remat", "--sample-batch", "128"])
    built = flags.build(Devices, flags.values(parsed))
    for devices in parsed, built:
        assert [isinstance(getattr(devices, name), Auto) for name in tuning.CHOSEN[1:]] == [
            False,
            True,
            False,
        ]


def test_auto_can_be_written_and_takes_back_an_earlier_value():
    parsed = parse(
        Devices, "plpo", ["--sample-batch", "8", "--no-remat", "--sample-batch", "auto", "--remat=auto"]
    )
    for devices in (
        parsed,
        flags.build(Devices, flags.from_text(Devices, {"remat": "auto", "sample_batch": "auto"})),
    ):
        assert isinstance(devices.remat, Auto) and isinstance(devices.sample_batch, Auto)
    assert identity.describe(parsed).placement["remat"] == "auto"


def test_later_turns_leave_room_for_a_prompt_with_each_response():
    work = WORK._replace(limits=Limits(max_prompt_tokens=8192, max_response_tokens=1024))
    assert chosen(60, work._replace(singles=True)).sample_batch < chosen(60, work).sample_batch / 3


def test_a_response_is_counted_in_whole_pages():
    def batch(tokens):
        limits = Limits(max_prompt_tokens=128, max_response_tokens=tokens)
        return chosen(8, tuning.Work(QWEN, limits, group_size=8)).sample_batch

    assert batch(128) > batch(129) == batch(256)


def test_a_container_limits_the_memory_of_a_cpu(tmp_path, monkeypatch):
    (limit := tmp_path / "memory.max").write_text(f"{2 * 10**9 * jax.local_device_count()}\n")
    monkeypatch.setattr("plpo_base._CONTAINER_LIMIT", limit)
    assert tuning.choose(WORK, Devices()).note["chosen"]["memory_gb"] == 1


def test_a_device_that_does_not_tell_its_memory_gets_the_cautious_settings(monkeypatch):
    silent = SimpleNamespace(platform="gpu", memory_stats=lambda: None)
    monkeypatch.setattr(
        tuning, "_memory", lambda _, of=tuning._memory: of(SimpleNamespace(local_devices=[silent]))
    )
    devices = tuning.choose(WORK, Devices()).devices
    assert (devices.remat, devices.micro_batch_tokens, devices.sample_batch) == (True, 512, 128)


def test_the_compiler_decides_a_close_case_and_is_not_asked_otherwise():
    assert not chosen(45, compiled=lambda *_: 0).remat and chosen(45, compiled=lambda *_: 10**12).remat
    assert not chosen(140, compiled=lambda *_: pytest.fail("compiled")).remat


@pytest.mark.parametrize(
    ("able", "config", "dtype"), [(1, QWEN, "bfloat16"), (0, QWEN, "float32"), (1, toy.CONFIG, "float32")]
)
def test_a_cpu_takes_bfloat16_only_where_it_is_quicker(able, config, dtype, monkeypatch):
    monkeypatch.setattr(tuning, "has_bfloat16", lambda: able)
    assert tuning.choose(WORK._replace(config=config), Devices()).devices.dtype == dtype


def test_a_run_prints_its_choice_and_keeps_it(tmp_path, caplog, monkeypatch):
    free, path = replace(settings(iterations=1), devices=Devices()), tmp_path / "run.json"
    work = tuning.Work(toy.CONFIG, free.limits, free.optimiser, 2, 4)
    monkeypatch.setattr(tuning, "log", logging.getLogger("choice"))
    with caplog.at_level(logging.INFO, "choice"):
        train(toy.model(PARAMS), toy.Letters(), tmp_path, free)
    assert "--dtype float32 --no-remat --micro-batch-tokens" in caplog.text

    manifest = json.loads(path.read_text())
    manifest["notes"]["chosen"]["sample_batch"] = 12
    path.write_text(json.dumps(manifest))
    assert tuning.choose(work, Devices(), tmp_path).devices.sample_batch == 12
    assert tuning.choose(work, Devices(sample_batch=8), tmp_path).devices.sample_batch == 8
    with monkeypatch.context() as other:
        other.setattr(tuning, "_memory", lambda _: 10**13)
        assert tuning.choose(work, Devices(), tmp_path).devices.sample_batch == 256

    del manifest["notes"]  # as a released run has it
    path.write_text(json.dumps(manifest))
    released = Devices(dtype="float32", remat=True, micro_batch_tokens=512, sample_batch=128)
    assert tuning.choose(work._replace(config=QWEN), Devices(), tmp_path).devices == released

    manifest["notes"] = tuning.choose(work._replace(config=QWEN), Devices(), tmp_path).note
    path.write_text(json.dumps(manifest))
    assert (
        tuning.choose(work._replace(config=QWEN), Devices(remat=False), tmp_path).devices.dtype == "float32"
    )
