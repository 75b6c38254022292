"""Numbered Orbax checkpoints, each of named trees of arrays and a JSON `progress` with the format's version."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from plpo_jax.errors import RunStopped, require

VERSION = 1


def saved_in(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdigit())


class Store:
    def __init__(self, folder: Path, *, keep: int | None = None) -> None:
        """Keeps the latest `keep`. With None it only reads, which is safe beside a run in progress."""
        self._folder = folder.resolve()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=keep,
            read_only=keep is None,
            create=keep is not None,
            cleanup_tmp_directories=keep is not None,
            enable_async_checkpointing=False,  # the next update overwrites the weights in place
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    @property
    def latest(self) -> int | None:
        return self._manager.latest_step()

    def write(self, number: int, trees: dict[str, Any], progress: dict[str, Any]) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        described = ocp.args.JsonSave({"version": VERSION, **progress})
        try:
            self._manager.save(number, args=ocp.args.Composite(**items, progress=described), force=True)
        except (OSError, ValueError) as error:  # TensorStore's errors are ValueErrors
            # Writes still in flight may make part of it again. The next writer to open the folder clears that.
            for partial in self._folder.glob(f"{number}.*"):
                shutil.rmtree(partial, ignore_errors=True)
            code = re.search(r"os_error_code='(\d+)'", str(error))
            cause = os.strerror(int(code[1])) if code else error
            raise RunStopped(
                f"cannot write checkpoint {number} in {self._folder}: {cause}. The earlier ones are intact. "
                "Make room, and run the same command to resume"
            ) from None

    def has(self, number: int, name: str) -> bool:
        return (self._folder / str(number) / name).exists()

    def read(self, number: int, name: str, target: Any) -> Any:
        """`target` is a tree of `jax.ShapeDtypeStruct` with shardings."""
        self.progress(number)
        return self._item(number, name, ocp.args.StandardRestore(target))

    def progress(self, number: int) -> dict[str, Any]:
        progress = self._item(number, "progress", ocp.args.JsonRestore())
        version = progress.pop("version")
        require(version == VERSION, f"{self._folder} has format {version}, and this release reads {VERSION}")
        return progress

    def close(self) -> None:
        self._manager.close()

    def _item(self, number: int, name: str, how: Any) -> Any:
        return self._manager.restore(number, args=ocp.args.Composite(**{name: how}))[name]
