"""The few things that all four packages need. It lies below them, and imports only the standard library."""

import ast
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class BadInput(ValueError):
    """A file, a model or a setting that the user must correct. The message names it and says how.

    A command prints the message and exits with status 2.
    """


def require(condition: object, message: str) -> None:
    """Raises `BadInput` with the message unless the condition holds."""
    if not condition:
        raise BadInput(message)


def local(path: str | os.PathLike[str]) -> Path:
    """A user's path, with `~` expanded. A URL is refused, since `Path` would make a local folder `gs:` of it."""
    scheme = re.match(r"([a-z][a-z0-9+]+):/+", os.fspath(path))
    if scheme:
        url = f"{scheme[1]}://{os.fspath(path)[scheme.end() :]}"
        raise BadInput(f"{url} is a URL, and a local path is needed here. Only --checkpoints takes a URL")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (`Path` raises for a name such as ~rows.csv)


def within_container(memory: int) -> int:
    """These bytes, or the container's limit if that is less."""
    with suppress(OSError, ValueError):  # Outside a container the file is absent, or says "max".
        return min(memory, int(_CONTAINER_LIMIT.read_text()))
    return memory


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Gives the path to an `OSError` that has none, as a full disk's has not."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


@contextmanager
def written_whole(path: Path) -> Iterator[TextIO]:
    """A UTF-8 file to write, which takes the path's place once it is complete and on disk.

    After a kill or an error at any moment, the path holds all of the old text or all of the new. Line ends
    are written as they are given.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with naming(path), partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def front_page(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, which import each public name when it is first used.

    The names are those that its `__init__` imports under `if TYPE_CHECKING:`, where editors see them too.
    """
    module = sys.modules[package]

    def find(name: str) -> Any:
        if name in module.__all__:
            for node in ast.walk(ast.parse(inspect.getsource(module))):
                for alias in node.names if isinstance(node, ast.ImportFrom) else []:
                    if (alias.asname or alias.name) == name:
                        return _import(module, name, getattr(node, "module", ""), alias.name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: sorted({*module.__all__, *vars(module)})


def _import(package: Any, name: str, home: str, original: str) -> Any:
    """`from home import original as name`, where that may also be one of the package's own modules."""
    is_module = home == package.__name__
    found = importlib.import_module(f"{home}.{original}" if is_module else home)
    setattr(package, name, found if is_module else getattr(found, original))
    return getattr(package, name)
