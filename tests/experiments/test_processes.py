"""`plpo train` in real processes: killed, on eight devices, and on two hosts."""

import shutil
import socket
import time

import pytest

from plpo_jax.models import sharding
from plpo_jax.runs import trained
from plpo_jax.runs.records import read_rows
from tests import toy

FLAGS = (
    "--task tests.toy:Letters --prompts 8 --group-size 4 --minibatch 4 --max-prompt-tokens 12 --max-response-tokens 8 "
    "--learning-rate 1e-3 --micro-batch-tokens 1 --checkpoint-every 2 --kl-weight 0.1"
)
ITERATIONS = 6


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    model = toy.write_model(tmp_path_factory.mktemp("model"))

    def start(out, flags="", iterations=ITERATIONS, **environment):
        arguments = f"{FLAGS} {flags} --iterations {iterations}".split()
        return toy.start("train", "plpo", "--model", model, "--out", out, *arguments, **environment)

    return start


@pytest.fixture(scope="module")
def alone(launch, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    toy.finish(launch(out))
    return out


def rows(out):
    return toy.without_times(read_rows(out / "metrics.jsonl"))


def assert_same_training(out, alone):
    for row, expected in zip(rows(out), rows(alone), strict=True):
        assert row == pytest.approx(expected, rel=1e-3, abs=1e-5)
    mesh = sharding.make_mesh()
    # Adam makes a step of full size from any gradient, so a bias that has none moves by its rounding errors.
    actual, expected = (
        {**(p := trained.open_run(run).load(mesh))["layers"], **p, "layers": 0, "k_bias": 0}
        for run in (out, alone)
    )
    toy.assert_close(actual, expected, 1e-4)


def test_a_run_killed_again_and_again_ends_as_one_left_alone(launch, alone, tmp_path):
    moments = {
        "in its first checkpoint": lambda: any(tmp_path.glob("checkpoints/*")),
        "between checkpoints": lambda: len(rows(tmp_path)) >= 3,
    }
    for name, reached in moments.items():
        with launch(tmp_path) as process:
            while not reached():
                assert process.poll() is None, f"it ended before it was {name}: {process.stderr.read()}"
                time.sleep(0.002)
            process.kill()
    toy.finish(launch(tmp_path))
    assert rows(tmp_path) == rows(alone)
    for path in (alone / "rollouts").iterdir():
        assert (tmp_path / "rollouts" / path.name).read_bytes() == path.read_bytes()


def test_eight_devices_take_over_a_single_devices_checkpoint_and_give_its_updates(launch, alone, tmp_path):
    shutil.copytree(alone, tmp_path / "run", ignore=shutil.ignore_patterns(str(ITERATIONS)))
    toy.finish(launch(tmp_path / "run", "--replicas 2 --tensor-parallel 2", JAX_NUM_CPU_DEVICES="8"))
    assert_same_training(tmp_path / "run", alone)


def test_two_hosts_give_the_single_devices_updates(launch, alone, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{probe.getsockname()[1]}", "JAX_NUM_PROCESSES": "2"}
    hosts = [launch(tmp_path, "--distributed", JAX_PROCESS_ID=rank, **cluster) for rank in "01"]
    try:
        for host in hosts:
            toy.finish(host)
    finally:
        for host in hosts:
            host.kill()
    assert_same_training(tmp_path, alone)
