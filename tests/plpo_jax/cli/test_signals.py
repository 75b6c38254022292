"""A signal at any moment ends the command, and so does a reader that has gone."""

import contextlib
import gc
import json
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from plpo_jax.cli import main as cli
from plpo_jax.termination import Terminated, Termination
from tests import toy
from tests.watching import wait_until

SIGNALS = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])


@dataclass
class Nothing:
    pass


def in_the_collector(number):
    def callback(*_):
        gc.callbacks.remove(callback)
        signal.raise_signal(number)

    gc.callbacks.append(callback)
    gc.collect(0)


def in_a_finaliser(number):
    class Dying:
        def __del__(self):
            signal.raise_signal(number)

    Dying()


def where_everything_is_caught(number):
    with contextlib.suppress(BaseException):
        signal.raise_signal(number)


def where_it_becomes_another_error(number):
    try:
        signal.raise_signal(number)
    except BaseException:
        raise ImportError("initialisation failed") from None


@SIGNALS
@pytest.mark.parametrize(
    "send", [in_the_collector, in_a_finaliser, where_everything_is_caught, where_it_becomes_another_error]
)
def test_a_signal_whose_exception_is_lost_still_ends_the_command_and_spares_its_clean_up(
    number, send, capsys
):
    reached = []

    def work(_):
        try:
            send(number)
            time.sleep(20)
            reached.append("the end")
        finally:
            time.sleep(0.2)
            reached.append("clean")

    assert (cli.run(Nothing, work, "plpo", []), reached) == (128 + number, ["clean"])
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_a_sigterm_that_comes_after_the_last_place_to_stop_is_not_forgotten():
    finished = []
    with pytest.raises(Terminated), Termination().listening():
        signal.raise_signal(signal.SIGTERM)
        finished.append(True)
    assert finished


@SIGNALS
def test_a_signal_while_the_libraries_load_ends_a_real_run(number, tmp_path):
    model = toy.write_model(tmp_path / "model")
    process = toy.start(
        "train", "plpo", "--task", "tests.toy:Letters", "--model", model, "--out", tmp_path / "out"
    )
    with contextlib.ExitStack() as stack:
        stack.callback(process.kill)
        wait_until(lambda: "jaxlib" in Path(f"/proc/{process.pid}/maps").read_text(), process)
        process.send_signal(number)
        errors = process.communicate(timeout=120)[1]
    assert (process.returncode, errors.count("\n")) == (128 + number, 1)


def test_a_reader_that_has_gone_ends_the_command_in_silence(tmp_path):
    row = {"id": "x" * 100_000, "statement": "theorem t : True := by", "response": ""}
    (tmp_path / "a.jsonl").write_text((json.dumps(row) + "\n") * 5)
    process = toy.start("verify", tmp_path / "a.jsonl")
    process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait(timeout=120)) == ("", 141)


def test_ctrl_c_within_an_exec_still_ends_with_a_status(tmp_path):
    (tmp_path / "script.py").write_text(
        "import dataclasses, signal, sys\n"
        "from plpo_jax.cli.main import run\n"
        "nothing = dataclasses.make_dataclass('Nothing', [])\n"
        "sys.exit(run(nothing, lambda _: exec('signal.raise_signal(signal.SIGINT)'), 'plpo', []))\n"
    )
    ended = subprocess.run([sys.executable, "-m", "script"], cwd=tmp_path, capture_output=True, check=False)
    assert ended.returncode == 128 + signal.SIGINT
