"""Flags to settings. Later sources win: defaults, the preset, `--scale`, `--config`, then the flags."""

import argparse
import difflib
import json
import tomllib
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import tyro
import yaml

from plpo_jax.errors import UsageError, require

MAX_CONFIG_BYTES = 64_000


def parse(options: type, program: str, arguments: Sequence[str]) -> Any:
    """An `options` class with a `presets` method gives values that rank below everything the user wrote.

    The flags are first read without those values, so a rule between two settings is checked where they are used.
    """

    def read(flags: Sequence[str]) -> Any:
        return tyro.cli(options, prog=program, args=flags, config=(tyro.conf.OmitArgPrefixes,))

    given = [*_config_flags(options, arguments), *arguments]
    first = read(given)
    return read([*_as_flags(first.presets()), *given]) if hasattr(first, "presets") else first


def call(command: ModuleType, *positional: str, **flags: Any) -> Any:
    """Runs a command from a script exactly as its flags would, and gives its result in place of printing it."""
    return command.execute(parse(command.Options, "plpo", [*positional, *_as_flags(flags)]))


def _as_flags(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif isinstance(value, list):
            yield from (f"--{flag}", *map(str, value))
        else:
            yield f"--{flag}={value}"


def _config_flags(options: type, arguments: Sequence[str]) -> list[str]:
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", type=Path, nargs="?")
    path, known = finder.parse_known_args(arguments)[0].config, set(names(options))
    if path is None or "config" not in known:
        return []
    values = {str(key).strip().lower().replace("-", "_"): value for key, value in _read_config(path).items()}
    for name, value in values.items():
        require(name not in ("preset", "config"), f"{path}: give the {name} on the command line")
        close = difflib.get_close_matches(name, known, n=1)
        require(
            name in known,
            f"{path}: {name} is not a setting" + (f"; did you mean {close[0]}?" if close else ""),
        )
        parts = value if isinstance(value, list) else [value]
        require(
            not any(isinstance(part, list | dict) for part in parts), f"{path}: {name} must not be nested"
        )
    return [*_as_flags(values), f"--config={path}"]  # the last flag ends any list before it


def _read_config(path: Path) -> dict[Any, Any]:
    require(path.stat().st_size <= MAX_CONFIG_BYTES, f"{path} is over the limit of {MAX_CONFIG_BYTES} bytes")
    readers: dict[str, Any] = {".toml": tomllib.loads, ".json": json.loads}
    try:
        values = readers.get(path.suffix.lower(), yaml.safe_load)(path.read_text(encoding="utf-8-sig"))
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read as UTF-8 settings: {error}") from None
    require(isinstance(values or {}, dict), f"{path} must map names of settings to values")
    return values or {}


def names(group: type) -> Iterator[str]:
    types = typing.get_type_hints(group)
    for setting in fields(group):
        yield from names(types[setting.name]) if is_dataclass(types[setting.name]) else [setting.name]
