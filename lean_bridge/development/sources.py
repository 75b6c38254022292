"""The files of a development: the toolchain's own, and a Lake project's."""

import hashlib
import json
import os
import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

from lean_bridge import launch, project
from lean_bridge.development.document import Document, Known
from lean_bridge.errors import LeanFailure
from lean_bridge.problem import CORE, Problem
from lean_bridge.reading.text_files import MAX_ROW, read_text
from lean_bridge.settings import LeanSettings
from plpo_base import BadInput

_PLAIN_SETUP: dict[str, Any] = {
    "isModule": False,
    "importArts": {},
    "dynlibs": [],
    "plugins": [],
    "options": {},
}
_IMPORT = re.compile(r"(?m)^(?:public |meta )*import +(?:all +)?(\S+)")


def read_source(path: Path) -> str:
    """The text as Lean reads it: CRLF is a line end, and a carriage return by itself is not."""
    return read_text(path, MAX_ROW, newline="").replace("\r\n", "\n")


def digest_of(text: str) -> str:
    """What a place keeps of its file's text, in order to notice a change."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def with_imports(text: str, header: str) -> str:
    """A file's text with a place's header before its first import, and on that line, so that no line moves."""
    first = _IMPORT.search(text)
    return text[: first.start()] + header.replace("\n", " ") + text[first.start() :] if first else text


class Development:
    """What one toolchain sees: `Init` and `Std`, and the `lean_project` of the settings if there is one."""

    def __init__(self, settings: LeanSettings):
        if settings.lean_repl:
            raise BadInput("Places in files need this project's own worker, so leave out --lean-repl.")
        self.settings = settings
        self._binary, self._env = launch.worker_and_environment(settings)
        sysroot = Path(self._env["LEAN_SYSROOT"])
        self._core = sysroot / "src" / "lean"
        self._project = settings.lean_project and settings.lean_project.resolve()
        self._sources = [self._core, *self._folders("LEAN_SRC_PATH")]
        self._builds = [sysroot / "lib" / "lean", *self._folders("LEAN_PATH")]
        self._declarations = lru_cache(maxsize=128)(self._read_declarations)
        self._documents, self._lock, self._closed = WeakSet[Document](), threading.Lock(), False

    def root(self, source: str) -> Path:
        """The folder that a place's file is relative to."""
        if source == CORE:
            return self._core
        if self._project is None:
            raise BadInput(
                f"These problems are places in the project {source}. Give its folder as --lean-project."
            )
        return self._project

    def modules(self, source: str, prefixes: Sequence[str] = ()) -> tuple[dict[str, Path], list[Path]]:
        """The source's built modules with their files, and its files that are not built.

        A prefix selects the module of that name, and those under it.
        """
        root = self.root(source)
        if source == CORE:
            files = [file for name in ("Init", "Std") for file in (root / name).rglob("*.lean")]
            folders = [root]
        else:
            files = [file for file in _visible_files(root) if file.name not in project.LAKEFILES]
            folders = [folder for folder in self._sources if folder.is_relative_to(root)]
        built, unbuilt = {}, []
        for file in sorted(files):
            names = [
                _module_name(file.relative_to(folder)) for folder in folders if file.is_relative_to(folder)
            ]
            module = next((name for name in names if _find(self._builds, name, ".olean")), None)
            wanted = [name for name in ([module] if module else names) if _is_under(name, prefixes)]
            if module and wanted:
                built[module] = file
            elif wanted:
                unbuilt.append(file)
        for prefix in prefixes:
            if not any(_is_under(module, [prefix]) for module in built) and built:
                raise BadInput(f"--modules: {source} has no built module named {prefix}, or under that name.")
        return built, unbuilt

    def importing(self, problems: Sequence[Problem], modules: Sequence[str]) -> list[Problem]:
        """The places of `core` with these imports too, since its files lack most tactics. Others stay as they are.

        A module is left out where it imports the place's own file, whose theorems it would give away.
        """
        below = {module: self._imported_by(module) for module in modules}

        def widened(problem: Problem) -> Problem:
            if not (problem.place and problem.place.source == CORE):
                return problem
            own = _module_name(Path(problem.place.file))
            return replace(problem, header="".join(f"import {m}\n" for m in modules if own not in below[m]))

        return list(map(widened, problems))

    def _imported_by(self, module: str) -> set[str]:
        found, waiting = set[str](), [module]
        for name in waiting:
            if name not in found and (source := _find(self._sources, name, ".lean")):
                found.add(name)
                waiting += _IMPORT.findall(read_source(source))
        return found

    def build_of(self, module: str) -> str:
        """Lake's hash of all that the module was built from, its imports included. Empty for the toolchain's."""
        trace = _find(self._builds, module, ".trace")
        return json.loads(trace.read_bytes()).get("depHash", "") if trace else ""

    def open(self, path: Path, text: str) -> Document:
        """A new process for the file, with the options that its project gives it. `text` stands for its contents."""
        if path.is_relative_to(self._core):
            setup = _PLAIN_SETUP | {"name": _module_name(path.relative_to(self._core))}
        elif self._project:
            setup = project.setup_of(self._project, path)
        else:
            setup = _PLAIN_SETUP | {"name": "_stdin"}
        with self._lock:
            if self._closed:
                raise LeanFailure("The development was closed.")
            document = Document(self._binary, self._env, self.settings, path, text, setup)
            self._documents.add(document)
        return document

    def close(self) -> None:
        """Kills the process of each open file, from any thread. Whoever uses one still has to close it."""
        with self._lock:
            self._closed = True
            for document in self._documents:
                document.interrupt()

    def text_of(self, known: Known, document: Document | bytes) -> str:
        """A declaration as its author wrote it, given the open file or its text. Empty if that is not at hand."""
        if known.module is None:
            data = document if isinstance(document, bytes) else document.data
            return data[slice(*known.span)].decode() if known.span else ""
        lines, ranges = self._declarations(known.module)
        if known.name not in ranges:
            return ""
        first, column, last, _ = ranges[known.name][:4]
        return "\n".join(lines[first : last + 1])[column:]

    def _read_declarations(self, module: str) -> tuple[list[str], dict[str, list[int]]]:
        """A module's lines, and its declarations' ranges from the index that a build leaves for editors."""
        source, index = _find(self._sources, module, ".lean"), _find(self._builds, module, ".ilean")
        if not (source and index):
            return [], {}
        return read_source(source).split("\n"), _declarations_in(index)

    def _folders(self, variable: str) -> list[Path]:
        listed = self._env.get(variable, "").split(os.pathsep) if self._project else []
        return [Path(self._project or "", folder).resolve() for folder in listed if folder]


def _declarations_in(index: Path) -> dict[str, list[int]]:
    """Decodes that one key, since the references after it are thirty times its size."""
    _, found, rest = index.read_text(encoding="utf-8").partition('"decls":')
    return json.JSONDecoder().raw_decode(rest.lstrip())[0] if found else {}


def _visible_files(root: Path) -> list[Path]:
    """Lean files, without a walk through `.lake`."""
    files: list[Path] = []
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if not name.startswith(".")]
        files += [Path(folder, name) for name in names if name.endswith(".lean") and not name.startswith(".")]
    return files


def _module_name(relative: Path) -> str:
    return ".".join(part if part.isidentifier() else f"«{part}»" for part in relative.with_suffix("").parts)


def _find(folders: Sequence[Path], module: str, suffix: str) -> Path | None:
    relative = "/".join(part.strip("«»") for part in re.findall(r"«[^»]*»|[^.]+", module)) + suffix
    return next((folder / relative for folder in folders if (folder / relative).is_file()), None)


def _is_under(module: str, prefixes: Sequence[str]) -> bool:
    return not prefixes or any(f"{module}.".startswith(f"{prefix.rstrip('.')}.") for prefix in prefixes)
