"""`plpo check-device`: every path that only an accelerator takes, against its plain float32 form.

`checks` has the checks, `plain` the plain forms, `rig` the random model and `report` the results.
"""

import resource
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import jax

from plpo_base import local, require
from plpo_jax import hosts
from plpo_jax.progress import console
from plpo_jax.training.device_check.checks import CHECKS, Skipped
from plpo_jax.training.device_check.report import DeviceReport, Error, Rate, Result
from plpo_jax.training.device_check.rig import SIZES, Rig

__all__ = ["DeviceReport", "check_device"]

NOTE_LENGTH = 600
WITHOUT_KERNEL = "The checks after this one ran as with --no-fused-attention."


def check_device(
    *,
    only: str | Sequence[str] = (),
    size: Literal["auto", "small", "full"] = "auto",
    folder: str | Path | None = None,
    distributed: bool = False,
) -> DeviceReport:
    """Runs every path that only an accelerator takes against its plain float32 form, and times it.

    The model is random, so nothing is downloaded. A check that raises has failed, and the others still run.
    Each outcome goes to standard error as soon as it is known.

    Args:
        only: The checks to run, by default all: `blockwise-attention`, `fused-attention`, `bfloat16`,
            `float32`, `sampler`, `lockstep`, `lora`, `sharding`, `checkpoint`, `donation` and `long-rows`.
        size: `full` has two layers of Qwen2.5-1.5B, and rows of up to 24,576 tokens. `auto` is `small` on a
            CPU, and otherwise `full`.
        folder: Where the checkpoint is written and then removed, by default the temporary folder. Several
            hosts need one that they share.
        distributed: Join the other hosts first, each of which makes the same call.

    Returns:
        The report. Print it, or read `passed`, `results` or `to_json()`.

    Raises:
        BadInput: If a check or a size has no such name, or `folder` is not a folder.
    """
    wanted = [only] if isinstance(only, str) else list(only or CHECKS)
    for name in wanted:
        require(name in CHECKS, f"--only: {name!r} is not a check; the checks are {', '.join(CHECKS)}")
    require(size in ("auto", *SIZES), f"--size must be auto, small or full, not {size!r}")
    place = None if folder is None else local(folder).resolve()
    require(place is None or place.is_dir(), f"--folder {folder} is not a folder")
    if distributed:
        hosts.join()
    device = jax.local_devices()[0]
    chosen = ("small" if device.platform == "cpu" else "full") if size == "auto" else size
    rig = Rig(SIZES[chosen], place)
    return DeviceReport(
        device=device.device_kind,
        devices=jax.device_count(),
        hosts=jax.process_count(),
        jax=jax.__version__,
        size=chosen,
        memory_bytes=(device.memory_stats() or {}).get("bytes_limit"),
        results=tuple(_run(name, rig) for name in CHECKS if name in wanted),
    )


def _run(name: str, rig: Rig) -> Result:
    """Keeps whatever the check had found before it raised."""
    start, found, note, trace = time.perf_counter(), list[Error | Rate](), "", ""
    status: Literal["passed", "failed", "skipped"]
    try:
        found.extend(CHECKS[name](rig))
        status = "passed" if all(one.passed for one in found if isinstance(one, Error)) else "failed"
    except Skipped as reason:
        status, note = "skipped", str(reason)
    except Exception as error:  # XLA's errors, such as running out of memory, and Python's
        status, note, trace = (
            "failed",
            f"{type(error).__name__}: {error}"[:NOTE_LENGTH],
            traceback.format_exc(),
        )
    if (name, status) == (
        "fused-attention",
        "failed",
    ):  # or one fault would fail them all, and hide any other
        rig.fused_attention, note = False, f"{WITHOUT_KERNEL} {note}".strip()
    result = Result(
        name=name,
        status=status,
        errors=tuple(one for one in found if isinstance(one, Error)),
        rates=tuple(one for one in found if isinstance(one, Rate)),
        seconds=time.perf_counter() - start,
        peak_bytes=_peak_bytes(),
        note=note,
        traceback=trace,
    )
    console.print(str(result).partition("\n")[0], markup=False, highlight=False)
    return result


def _peak_bytes() -> int:
    peaks = [(device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in jax.local_devices()]
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return max(peaks) or resident
