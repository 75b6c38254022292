"""A copy of a file that differs from it only at its holes. Its line ends and its byte-order mark stay."""

import re
import shutil
from pathlib import Path

from plpo_jax.errors import require


class Patch:
    def __init__(self, original: Path, out: Path) -> None:
        require(not out.is_dir(), f"--out {out} is a folder; name the patched file")
        text = original.read_bytes().decode()
        self._out, self._mark = out.resolve(), "\ufeff" * text.startswith("\ufeff")
        self._lines = re.split(r"(?<=\n)", text.removeprefix("\ufeff"))
        self._lengths, self._line_end = list(map(len, self._lines)), "\r\n" if "\r\n" in text else "\n"

    def put(self, line: int, column: int, length: int, text: str) -> None:
        """Replaces characters at a place of the original, and saves. Places must come in their order."""
        old = self._lines[line - 1]
        start = column + len(old) - self._lengths[line - 1]
        self._lines[line - 1] = old[:start] + text.replace("\n", self._line_end) + old[start + length :]
        self.write()

    def write(self) -> None:
        """The file appears whole or not at all."""
        self._out.parent.mkdir(parents=True, exist_ok=True)
        partial = self._out.with_name(f".{self._out.name}.partial")
        try:
            partial.write_bytes((self._mark + "".join(self._lines)).encode())
            if self._out.exists():
                shutil.copymode(self._out, partial)
            partial.replace(self._out)
        finally:
            partial.unlink(missing_ok=True)
