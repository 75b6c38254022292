"""Flags to settings. Later sources win: defaults, the preset, `--scale`, `--config`, then the flags."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import tyro

from plpo_base import local
from plpo_jax import flags
from plpo_jax.flags import MAX_CONFIG_BYTES, names

__all__ = ["MAX_CONFIG_BYTES", "call", "keywords", "names", "parse"]


def parse(options: type, program: str, arguments: Sequence[str], default: Any = None) -> Any:
    """An `options` class with a `presets` method gives values that rank below everything the user wrote.

    The flags are first read without those values, so a rule between two settings is checked where they are used.
    A `default` instance stands in for the flags that are required.
    """
    read = partial(_read, options, program, default=default)
    given = [*_config_flags(options, arguments), *arguments]
    first = read(given)
    return read([*_as_flags(first.presets()), *given]) if hasattr(first, "presets") else first


def keywords(options: type, program: str, arguments: Sequence[str]) -> dict[str, Any]:
    """Only the values that the arguments give, for a command that ranks them above several presets itself."""
    words = {flags.spelled(word[2:].partition("=")[0]) for word in arguments if word.startswith("--")}
    defaults = flags.values(options())
    return {
        name: value
        for name, value in flags.values(_read(options, program, arguments)).items()
        if {name, f"no_{name}"} & words or value != defaults[name]
    }


def _read(options: type, program: str, given: Sequence[str], default: Any = None) -> Any:
    given = _without_auto(given)
    found = tyro.cli(
        options,
        prog=program,
        args=given,
        default=default or tyro.MISSING_NONPROP,
        config=(tyro.conf.OmitArgPrefixes,),
    )
    for value in flags.values(found).values():
        for path in value if isinstance(value, tuple) else [value]:
            _ = isinstance(path, Path) and local(path)
    return found


def _without_auto(given: Sequence[str]) -> list[str]:
    """`--flag auto` takes back that flag's earlier values, which leaves its default."""
    kept: list[str] = []
    for word in given:
        is_number = (
            bool(kept) and flags.spelled(kept[-1][2:]) in flags.AUTO and (word == "auto" or word.isdigit())
        )
        kept.append(f"{kept.pop()}={word}" if is_number else word)
        flag, _, value = kept[-1].partition("=")
        if value == "auto" and flags.spelled(flag[2:]) in flags.AUTO:
            kept = [one for one in kept if one.partition("=")[0] not in (flag, f"--no-{flag[2:]}")]
    return kept


def call(command: ModuleType, *positional: str, **flags: Any) -> Any:
    """Runs a command from a script exactly as its flags would, and gives its result in place of printing it."""
    return command.execute(parse(command.Options, "plpo", [*positional, *_as_flags(flags)]))


def _as_flags(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif isinstance(value, list | tuple):
            yield from (f"--{flag}", *map(str, value))
        else:
            yield f"--{flag}={value}"


def _config_flags(options: type, arguments: Sequence[str]) -> list[str]:
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", type=Path, nargs="?")
    path = finder.parse_known_args(arguments)[0].config
    if path is None or "config" not in names(options):
        return []
    return [*_as_flags(flags.from_config(options, path)), f"--config={path}"]  # the last flag ends any list
