"""Appends a palette's events to a file."""

import json
import logging
import os
import stat
from contextlib import ExitStack
from io import FileIO
from os import PathLike
from typing import Any, Self

from pydantic_core import to_json

from palette.manager import Events, Palette
from palette.trace.format import START_OF_LINE

logger = logging.getLogger("palette")

_OWNER_ONLY = 0o600


class Trace:
    """Writes what a palette's agents do to a JSON Lines file, from `load` until `unload`.

    Use it in a `with` block. The file holds the model's queries, but no arguments and no results.
    Only its owner can read it. A failure to write is logged once, and stops no agent.

    Args:
        palette: The palette.
        path: The file. An earlier trace in it is kept, and several processes may share it.
    """

    def __init__(self, palette: Palette, path: str | PathLike[str]) -> None:
        self._palette, self._path = palette, os.path.expanduser(path)
        self._undo = ExitStack()
        self._file: FileIO | None = None
        self._has_warned = False
        self._line_is_open = False
        """Whether the file ends in a cut line, which must not swallow the next one."""

    def load(self) -> None:
        """Open the file, and start to write."""
        if self._file:
            return
        try:
            self._file = self._open()
        except OSError as error:
            self._warn(error)
            return
        self._undo.enter_context(self._file)
        Events(self._palette, self._write).attach(self._undo)

    def unload(self) -> None:
        """Stop, and close the file."""
        self._file = None
        self._undo.close()

    def __enter__(self) -> Self:
        self.load()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.unload()

    def _open(self) -> FileIO:
        def opener(path: Any, flags: int) -> int:
            return os.open(path, flags, _OWNER_ONLY)

        with ExitStack() as undo:
            file = undo.enter_context(FileIO(self._path, "a+", opener=opener))
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):  # a full pipe would block every agent
                raise OSError("it is not a regular file")
            if status.st_size:
                file.seek(0)
                if not START_OF_LINE.startswith(file.read(len(START_OF_LINE))):
                    raise OSError("it holds something other than a trace")
                file.seek(-1, os.SEEK_END)
                self._line_is_open = file.read(1) != b"\n"
            os.chmod(self._path, _OWNER_ONLY)
            undo.pop_all()
        return file

    def _write(self, event: dict[str, Any]) -> None:
        """Write a line in one system call, so that lines of different writers do not mix."""
        try:
            line = to_json(event) + b"\n"
        except ValueError:  # a lone surrogate, which only an escape can express
            line = json.dumps(event, separators=(",", ":")).encode() + b"\n"
        line = b"\n" + line if self._line_is_open else line
        try:
            if file := self._file:
                self._line_is_open = file.write(line) != len(line)
        except (OSError, ValueError) as error:  # the latter if another thread has just closed it
            self._warn(error)

    def _warn(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("The trace cannot be written to %s: %s", self._path, error)
