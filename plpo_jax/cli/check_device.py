"""`plpo check-device`."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from plpo_jax.errors import RunStopped

CPU_DEVICES = 4
"""A CPU stands in for this many devices, so that there is something to shard."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Check every accelerator-only path against its plain float32 form, and print errors, rates and memory."""

    only: tuple[str, ...] = ()
    """Run just these: blockwise-attention, fused-attention, bfloat16, float32, sampler, lockstep, lora,
    sharding, checkpoint, donation, long-rows."""
    size: Literal["auto", "small", "full"] = "auto"
    """full has two layers of Qwen2.5-1.5B, and rows of up to 24,576 tokens. auto: small on a CPU, else full."""
    folder: Path | None = None
    """Where a checkpoint is written and removed. Several hosts need one that they share. None: a temporary one."""
    distributed: bool = False
    """Join the other hosts through jax.distributed, and shard over their devices too."""
    json: bool = False
    """Print one JSON object, with the traceback of any check that raised."""


def run(options: Options) -> None:
    """Prints the report, and ends with status 1 if a check failed."""
    import jax

    from plpo_jax import hosts
    from plpo_jax.training.device_check import check_device

    if jax.config.jax_num_cpu_devices < 0 and not options.distributed:  # type: ignore[attr-defined]
        with suppress(RuntimeError):  # from Python, JAX may have started already
            jax.config.update("jax_num_cpu_devices", CPU_DEVICES)
    report = check_device(
        only=options.only, size=options.size, folder=options.folder, distributed=options.distributed
    )
    if hosts.is_leader() or not report.passed:
        print(report.to_json() if options.json else report)
    if not report.passed:
        raise RunStopped(f"these checks failed: {', '.join(report.named('failed'))}")
