"""A user's own code, named as `package:attribute`."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from plpo_jax.errors import UsageError, require


def load(name: str, flag: str) -> Any:
    """Looks in the installed packages, then in the working directory."""
    require(":" in name, f"{flag} {name} is not known; name your own as package:name")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UsageError(f"{flag} {name} cannot be loaded: {error}") from None
