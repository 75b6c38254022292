"""A vLLM server that a Ray actor holds. Requests go through the actor, so it listens on loopback on any host."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from plpo_jax.cluster.actor import Actor, Lost
from plpo_jax.cluster.pool import Cluster
from plpo_jax.errors import RunStopped, require
from plpo_jax.rollout.vllm import gpus
from plpo_jax.rollout.vllm.server import Attached, Export, ServerFault
from plpo_jax.settings import VllmSettings

START_SECONDS = 1800
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_SERVER_DEV_MODE": "1",  # the routes that reload weights
}
# The server's whole process group is killed when its input closes, which is however the actor ends.
TETHER = ["/bin/sh", "-c", 'exec 3<&0; (read line <&3; kill -s KILL 0) & exec "$@"', "sh"]


class Launched:
    def __init__(self, number: int, settings: VllmSettings, cluster: Cluster, calls: int) -> None:
        self.name = f"server-{number}"
        python = settings.vllm_python or sys.executable
        self._process = partial(
            Process, str(Path(python).absolute()) if os.sep in python else python, settings
        )
        self._cluster, self._calls, self._gpus = cluster, calls, settings.vllm_devices
        self._lock, self._closed = threading.Lock(), False
        self._actor: Actor | None = None

    def revive(self, export: Export) -> bool:
        patience, trainer = self._cluster.patience, (socket.gethostname(), gpus.visible())
        with self._lock:
            if self._closed:
                raise RunStopped("the servers were closed")
            if self._actor:
                self._actor.kill()
            # The GPU nodes may not have joined yet. No CPU is asked for: the Lean workers may have them all.
            wanted = self._gpus if trainer[1] or self._cluster.has_gpus else 0
            actor = self._actor = Actor(
                self._process, patience=patience, calls=self._calls, num_cpus=0, num_gpus=wanted
            )
        try:
            if not actor.is_ready(patience):
                raise RunStopped(
                    f"Ray found no free GPUs for vLLM's {self.name} in {patience:g} s. "
                    "Add a node, lower --vllm-servers, or raise --ray-wait-seconds"
                )
            actor.call(Process.start, export, export.folder.with_name(f"{self.name}.log"), trainer)
        except Lost as error:
            raise ServerFault(f"its actor was lost: {error}") from None
        return True

    def post(self, path: str, body: dict[str, Any]) -> Any:
        assert self._actor
        try:
            return self._actor.call(Process.post, path, body)
        except Lost as error:
            raise ServerFault(f"its actor was lost: {error}") from None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._actor:
                self._actor.kill()


class Process:
    """The actor's side."""

    def __init__(self, python: str, settings: VllmSettings) -> None:
        require(shutil.which(python), f"--vllm-python: {socket.gethostname()} has no program {python}")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._python, self._settings = python, settings
        self._server = Attached(f"http://127.0.0.1:{self._port}", settings.vllm_seconds)

    def start(self, export: Export, log: Path, trainer: tuple[str, list[str]]) -> None:
        host, self._log = socket.gethostname(), log
        require(
            export.folder.is_dir(), f"{host} cannot see {export.folder}: put --out on a shared file system"
        )
        shared = set(gpus.assigned()) & set(trainer[1]) if host == trainer[0] else set()
        require(
            not shared,
            f"Ray gave vLLM the GPUs {','.join(sorted(shared))} of {host}, which the trainer has too. "
            "Start that node and the trainer with different CUDA_VISIBLE_DEVICES",
        )
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                [*TETHER, *command(self._python, export, self._port, self._settings)],
                env=self._environment(),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

        def is_running() -> None:
            if (status := self._child.poll()) is not None:
                last = "\n".join(log.read_text("utf-8", "replace").splitlines()[-3:])
                raise RunStopped(f"vLLM ended with status {status} as it started. {log} ends with:\n{last}")

        replace(self._server, seconds=START_SECONDS).revive(export, is_running)

    def post(self, path: str, body: dict[str, Any]) -> Any:
        try:
            return self._server.post(path, body)
        except ServerFault as fault:
            raise ServerFault(f"{fault}; see {self._log}") from None

    def _environment(self) -> dict[str, str]:
        """vLLM compiles with the tools beside its interpreter, and needs more than the one thread that Ray allows."""
        inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
        tools = Path(shutil.which(self._python) or "").parent
        return inherited | ENVIRONMENT | {"PATH": os.pathsep.join([str(tools), *os.get_exec_path()])}


def command(python: str, export: Export, port: int, settings: VllmSettings) -> list[str]:
    flags = {
        "host": "127.0.0.1",
        "port": port,
        "dtype": export.dtype,
        "max-model-len": export.max_tokens,
        "tensor-parallel-size": settings.vllm_devices,
        "generation-config": "vllm",  # or the model's own defaults would apply
        "logprobs-mode": "processed_logprobs",  # or they would ignore the temperature
    }
    own = [f"--{name}={value}" for name, value in flags.items()]
    serve = [python, "-m", "vllm.entrypoints.openai.api_server", f"--model={export.folder}"]
    return [*serve, *own, *shlex.split(settings.vllm_arguments)]
