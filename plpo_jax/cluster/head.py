"""A Ray cluster on this machine that contacts nothing and listens on loopback. Run as a module, it is the head."""

import logging
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from plpo_jax.errors import RunStopped

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": f"file://{os.devnull}"}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
USER_HOME = "PLPO_USER_HOME"
OBJECT_STORE_BYTES = 200 << 20


def environment(home: Path) -> dict[str, str]:
    """For any process that starts a Ray node.

    Even with its statistics off, a head asks the cloud metadata addresses where it runs, unless its home
    folder has a cluster config. So Ray gets a home of its own, and actors go back to the user's.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    private = {"HOME": str(home), "RAY_TMPDIR": str(home), USER_HOME: str(Path.home())}
    user_packages = {"PYTHONUSERBASE": str(site.getuserbase())}
    fair = {"RAY_worker_niceness": "0"}  # a proof's time limit must not depend on who started its worker
    return {**fair, **os.environ, **QUIET, **LOOPBACK, **private, **user_packages}


@contextmanager
def start(gpus: Sequence[str] = ()) -> Iterator[str]:
    """Gives the cluster's address. It ends when its input closes, which is however this process ends."""
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())  # keeps the host's other users out
    home = Path(tempfile.mkdtemp(prefix="plpo-"))
    env = environment(home) | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    command, pipe = [sys.executable, "-m", __name__, str(len(gpus)), str(home)], subprocess.PIPE
    with subprocess.Popen(
        command, env=env, stdin=pipe, stdout=pipe, text=True, start_new_session=True
    ) as head:
        assert head.stdout
        if not (address := head.stdout.readline().strip()):
            raise RunStopped(f"Ray did not start: its head ended with status {head.wait()}")
        yield address


def _serve(gpus: int, home: Path) -> None:
    import ray

    try:
        ray.init(
            address="local",
            num_gpus=gpus,
            resources={"TPU": 0},  # Ray would ask the metadata server about any that it found
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
        os.write(1, f"{ray.get_runtime_context().gcs_address}\n".encode())
        os.dup2(2, 1)
        sys.stdin.read()
    finally:
        ray.shutdown()
        shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), Path(sys.argv[2]))
