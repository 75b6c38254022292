"""`plpo check-device`: it passes on a sound product with few packages, and each check fails on its own fault."""

import inspect
import json
import math
import os
import re
import subprocess
import sys

import jax
import pytest

from plpo_base import BadInput
from plpo_jax.cli import check_device as command
from plpo_jax.cli.main import main
from plpo_jax.training.device_check import check_device, checks
from plpo_jax.training.device_check.report import Error
from tests import toy


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "TMPDIR": str(scratch)}
    script = [sys.executable, "-m", "tests.device_faults"]
    done = subprocess.run(script, cwd=toy.ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not any(scratch.iterdir())
    return json.loads(done.stdout)


def test_a_cpu_passes_every_check_but_the_kernels_and_says_so(reports):
    report = reports["sound"]
    statuses = {result["name"]: result["status"] for result in report["results"]}
    assert statuses == dict.fromkeys(checks.CHECKS, "passed") | {"fused-attention": "skipped"}, report["text"]
    assert report["passed"] and report["text"].startswith("4 x cpu, JAX ")
    assert "fused-attention: skipped\n  only a TPU, or an NVIDIA GPU" in report["text"]
    assert "mesh 1 x 2 x 2: gradient, relative" in report["text"]
    for result in report["results"]:
        assert result["errors"] or result["status"] == "skipped"
        assert all(rate["value"] > 0 for rate in result["rates"]) and result["peak_bytes"] > 1e8
    assert reports["a right kernel"]["results"][0]["status"] == "passed"


FAULTS = {
    "no gradient for the keys": ("blockwise-attention", "gradient"),
    "a kernel that is only causal": ("fused-attention", "output", "gradient"),
    "samples see each other": ("bfloat16", "log-probs", "gradient"),
    "a denominator 1% off": ("float32", "gradient"),
    "retiring swaps caches": ("lockstep", "greedy", "bias"),
    "pages move": ("sampler", "greedy", "bias"),
    "another temperature": ("sampler", "bias"),
    "the update is lost": ("lora", "greedy", "merging"),
    "a device's row is lost": ("sharding", "log-probs", "gradient"),
    "restored in bfloat16": ("checkpoint", "values changed"),
    "the state is copied": ("donation", "weights not donated"),
    "bfloat16 master weights": ("donation", "two updates"),
    "positions in bfloat16": ("long-rows", "log-probs", "gradient"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_the_errors_that_it_bears_on_and_no_others(reports, fault):
    (name, *expected), (result,) = FAULTS[fault], reports[fault]["results"]
    assert (result["name"], result["status"], result["traceback"]) == (name, "failed", "")
    over = [error["what"] for error in result["errors"] if error["value"] > error["tolerance"]]
    assert len(over) == len(expected) and all(map(str.__contains__, over, expected)), reports[fault]["text"]
    assert not reports[fault]["passed"]


def test_every_check_has_a_fault_and_is_named_in_the_help_and_the_manual():
    assert {name for name, *_ in FAULTS.values()} == set(checks.CHECKS)
    for text in (
        inspect.getsource(command),
        check_device.__doc__,
        (toy.ROOT / "docs/check-device.md").read_text(),
    ):
        assert set(checks.CHECKS) <= set(re.findall(r"[\w-]+", text))


def test_a_kernel_that_raises_is_reported_and_the_rest_go_on_without_it(reports):
    kernel, later = reports["a kernel that raises"]["results"]
    assert (kernel["status"], later["status"]) == ("failed", "passed")
    assert "--no-fused-attention" in kernel["note"] and "RESOURCE_EXHAUSTED" in kernel["note"]
    assert "in refused" in kernel["traceback"]


def test_the_commands_status_is_1_if_an_error_is_not_a_number(monkeypatch, capsys):
    jax.devices()  # or the command would give this process, and the tests after it, four devices
    assert main(["check-device", "--only", "fused-attention"]) == 0
    assert "0 passed, 1 skipped (fused-attention)" in capsys.readouterr().out
    nan = checks._relative([[1.0], [math.nan]], [[1.0], [1.0]])
    monkeypatch.setitem(checks.CHECKS, "sampler", lambda _: iter([Error("gap", nan, 1.0)]))
    assert main(["check-device", "--only", "sampler", "--json"]) == 1
    output, errors = capsys.readouterr()
    assert json.loads(output)["results"][0]["errors"] == [{"what": "gap", "value": None, "tolerance": 1.0}]
    assert "these checks failed: sampler" in errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": ["samplr"]}, "'samplr' is not a check; the checks are blockwise-attention, "),
        ({"size": "huge"}, "--size must be auto, small or full"),
        ({"folder": "gs://bucket/run"}, "gs://bucket/run is a URL"),
        ({"folder": __file__}, "is not a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(options, message):
    with pytest.raises(BadInput, match=message):
        check_device(**options)
