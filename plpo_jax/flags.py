"""Settings by their flags' names, as a Python call, a preset or a settings file gives them."""

import difflib
import json
import os
import tomllib
import types
import typing
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, TypeVar, Union

import yaml

from plpo_base import BadInput, local, require
from plpo_jax.settings import Auto, Devices

T = TypeVar("T")

MAX_CONFIG_BYTES = 64_000
AUTO = {one.name: one.default for one in fields(Devices) if isinstance(one.default, Auto)}
"""The numbers and switches that may also be `auto`."""
_TRUTH = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_NOTHING = ("None", "null", "Null", "NULL", "~", "")


def kinds(group: type) -> dict[str, Any]:
    """The type of each setting of a dataclass, and of the dataclasses nested in it."""
    found, hints = dict[str, Any](), typing.get_type_hints(group)
    for setting in fields(group):
        kind = hints[setting.name]
        found |= kinds(kind) if is_dataclass(kind) else {setting.name: kind}  # type: ignore[arg-type]
    return found


def names(group: type) -> Iterator[str]:
    """The names of those settings."""
    return iter(kinds(group))


def build(group: type[T], values: Mapping[str, Any]) -> T:
    """The dataclass that these flags would give on the command line.

    Later sources win: the defaults, the class's `presets` method, the file that `config` names, and the values.
    The class is first made without its presets, so a rule between two settings is checked where they are used.

    Raises:
        BadInput: For a name that is not a setting, a value of the wrong type or range, or a missing one.
    """
    values = {**(from_config(group, values["config"]) if values.get("config") else {}), **values}
    first = _fill(group, None, checked(group, values))
    presets = first.presets() if hasattr(first, "presets") else {}
    return _fill(group, None, checked(group, {**presets, **values})) if presets else first


def blank(group: type[T], required: Mapping[str, Any]) -> T:
    """The dataclass with its defaults and these values, unchecked and with no preset."""
    return _fill(group, None, required)


def checked(group: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Each value as its setting's type: a path may be a string, a tuple a list, and a float an integer."""
    known = kinds(group)
    for name in values:
        close = difflib.get_close_matches(name, known, n=1) if name not in known else []
        require(name in known, f"{name} is not a setting" + (f"; did you mean {close[0]}?" if close else ""))
    result = {}
    for name, value in values.items():
        try:
            result[name] = AUTO[name] if name in AUTO and str(value) == "auto" else _as(known[name], value)
        except TypeError:
            raise BadInput(f"{name} must be {_in_words(known[name])}, not {value!r}") from None
    return result


def from_config(group: type, path: str | Path) -> dict[str, Any]:
    """The settings in a file. Each is read as its type needs, so `repair: off` is a word and `remat: off` is not."""
    values = read_table(local(path))
    try:
        require(
            not {"preset", "config"} & values.keys(), "give the preset and the config on the command line"
        )
        return from_text(group, values)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def from_text(group: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """As `checked`, for values that may be text."""
    known = kinds(group)
    return checked(group, {name: _from_text(known.get(name), value) for name, value in values.items()})


def read_table(path: Path) -> dict[str, Any]:
    """As `read_mapping`, of a file that must be flat."""
    values = read_mapping(path)
    for name, value in values.items():
        parts = value if isinstance(value, list) else [value]
        require(
            not any(isinstance(part, list | dict) for part in parts), f"{path}: {name} must not be nested"
        )
    return values


def read_mapping(path: Path) -> dict[str, Any]:
    """A small TOML, JSON or YAML file, with its names in lower case and `_` for `-`. YAML's values stay text."""
    readers: dict[str, Any] = {".toml": tomllib.loads, ".json": json.loads}
    read = readers.get(path.suffix.lower(), lambda text: yaml.load(text, yaml.BaseLoader))
    text = read_text(path)
    try:
        values = read(text) or {}
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{path} cannot be read as settings: {error}") from None
    require(isinstance(values, dict), f"{path} must map names of settings to values")
    return {spelled(name): value for name, value in values.items()}


def spelled(name: str) -> str:
    """A setting's name as its keyword."""
    return name.strip().lower().replace("-", "_")


def shown(value: object) -> str:
    """A setting's value as an arm's name has it."""
    if isinstance(value, list | tuple):
        return " ".join(map(shown, value)) or "none"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def read_text(path: Path) -> str:
    """A small UTF-8 file of the user's."""
    require(path.stat().st_size <= MAX_CONFIG_BYTES, f"{path} is over the limit of {MAX_CONFIG_BYTES} bytes")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} cannot be read as UTF-8: {error}") from None


def values(settings: Any) -> dict[str, Any]:
    """The value of each setting of a dataclass, and of those nested in it."""
    found = dict[str, Any]()
    for setting in fields(settings):
        value = getattr(settings, setting.name)
        found |= values(value) if is_dataclass(value) else {setting.name: value}
    return found


def _from_text(kind: Any, value: Any) -> Any:
    """What cannot be read as that kind is left as it is, for `checked` to refuse."""
    origin, parts, text = typing.get_origin(kind), typing.get_args(kind), str(value)
    if origin in (Union, types.UnionType):
        return None if text in _NOTHING else _from_text(parts[0], value)
    if origin is tuple:
        return [_from_text(parts[0], part) for part in (value if isinstance(value, list) else [value])]
    if origin is Literal:
        return next((part for part in parts if str(part) == text), value)
    if kind is bool:
        return _TRUTH.get(text.lower(), value)
    try:
        return kind(text) if kind in (int, float, str) and not isinstance(value, list | None) else value
    except ValueError:
        return value


def _fill(group: Any, default: Any, values: Mapping[str, Any]) -> Any:
    given, hints = {}, typing.get_type_hints(group)
    for setting in fields(group):
        own = getattr(default, setting.name) if default else setting.default
        if is_dataclass(hints[setting.name]):
            given[setting.name] = _fill(hints[setting.name], None if own is MISSING else own, values)
        elif setting.name in values:
            given[setting.name] = values[setting.name]
        else:
            require(
                own is not MISSING or setting.default_factory is not MISSING, f"{setting.name} is required"
            )
    return replace(default, **given) if default else group(**given)


def _as(kind: Any, value: Any) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (Union, types.UnionType):
        return None if value is None and type(None) in parts else _as(parts[0], value)
    if origin is Literal and value in parts and not isinstance(value, bool):
        return value
    if origin is tuple:
        many = isinstance(value, list | tuple)
        return tuple(_as(parts[0], part) for part in (value if many else [value]))
    if kind in (str, Path) and isinstance(value, str | os.PathLike):
        return local(value) if kind is Path else os.fspath(value)
    if kind is bool and isinstance(value, bool):
        return value
    if (
        kind in (int, float)
        and isinstance(value, Integral if kind is int else Real)
        and not isinstance(value, bool)
    ):
        return kind(value)
    raise TypeError


def _in_words(kind: Any) -> str:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return f"one of {', '.join(map(str, parts))}"
    if origin is tuple:
        return f"a list, each item {_in_words(parts[0])}"
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Path: "a path"}
    return _in_words(parts[0]) if parts else words[kind]
