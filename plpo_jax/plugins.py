"""A user's own code, named as `package:attribute`."""

import pkgutil
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from plpo_jax.errors import UsageError, require

HOME = Path(__file__).resolve().parent.parent
"""The folder that holds this project's packages: a checkout, or site-packages."""
COMMON_NAMES = ("experiments", "gnn")
"""Packages installed with this one, whose names a user's own folders often have."""


def load(name: str, flag: str) -> Any:
    """Looks in the installed packages, then in the working directory. A user's `COMMON_NAMES` win over ours."""
    require(":" in name, f"{flag} {name} is not known; name your own as package:name")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        _prefer_the_users(name.partition(":")[0].partition(".")[0])
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UsageError(f"{flag} {name} cannot be loaded: {error}") from None


def _prefer_the_users(package: str) -> None:
    if package not in COMMON_NAMES or package in sys.modules:
        return
    spec = PathFinder.find_spec(package, [path for path in sys.path if Path(path).resolve() != HOME])
    if spec:
        sys.modules[package] = module = module_from_spec(spec)
        try:
            if spec.loader:
                spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[package]
            raise
