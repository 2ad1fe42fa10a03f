"""Watches files, and keeps the last good version of each in force."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from palette.manager import Palette, PaletteConfig
from palette.reload.helpers import Helpers, contents
from palette.reload.modules import files_in, load_tools
from palette.runtime import Agent, Tool, ToolSource

logger = logging.getLogger("palette")

_POLL_SECONDS = 0.1
"""A save is applied once two looks in a row find the same."""


class Reload(BaseModel):
    """The outcome of one save, or of several in quick succession."""

    added: list[str] = []
    changed: list[str] = []
    """Tools that were loaded anew, whether or not their definition differs."""
    removed: list[str] = []
    config_changed: bool = False
    errors: list[str] = []


class Watcher:
    """Applies a config file and tool modules whenever they are saved.

    Use it with `with` or `async with`, inside a loaded palette. Leaving removes the modules' tools.

    Args:
        palette: The palette.
        config: A file of settings, as for `PaletteConfig.from_file`.
        tools: Python files, as for `load_tools`, and folders. Of a folder, each `*.py` counts that
            does not begin with `_`, also one that comes or goes later.
        scope: The agent whose scope gets the tools. Without it, they are global.
        on_reload: Called with each `Reload`, on the watcher's thread. By default it logs errors.

    Raises:
        ValueError: On entering, if a file is bad. Later, its last good version stays in force.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        config: str | PathLike[str] | None = None,
        tools: Iterable[str | PathLike[str]] = (),
        scope: Agent | str | None = None,
        on_reload: Callable[[Reload], object] | None = None,
    ) -> None:
        if isinstance(tools, (str, PathLike)):
            raise TypeError(f"Expected a list of files, not one: write tools=[{tools!r}].")
        if inspect.iscoroutinefunction(on_reload):
            raise TypeError("on_reload runs on the watcher's thread, so it cannot be async.")
        self._palette = palette
        self._config_path = None if config is None else Path(config).absolute()
        self._given = [Path(path).absolute() for path in (*tools, *filter(None, [config]))]
        self._folders = {path for path in self._given if path.is_dir()}
        self._on_reload = on_reload or _log
        self._scope = None if scope is None else palette.runtime.agents.require(scope)
        self._source = ToolSource(palette.runtime, self._scope)

    def __enter__(self) -> Self:
        self._paths = self._find_files()
        self._seen = {path: contents(path) for path in self._paths}
        self._modules: dict[Path, list[Tool]] = {}
        self._helpers = Helpers()
        self._helpers_are_stale = False
        self._waiting_config: PaletteConfig | None = None
        for path in self._paths:
            self._read(path)
        with self._palette.runtime.batch():
            self._register()
            try:
                self._configure()
            except ValueError:
                self._source.dispose()
                raise
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="palette-watcher", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stop.set()
        self._thread.join()
        self._source.dispose()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _find_files(self) -> list[Path]:
        found = [files_in(path) if path in self._folders else [path] for path in self._given]
        return [*dict.fromkeys(file for files in found for file in files)]

    def _watch(self) -> None:
        # Polling a few files works on every file system, and a busy neighbour cannot starve it.
        last = self._seen
        while not self._stop.wait(_POLL_SECONDS) and (self._scope is None or self._scope.alive):
            self._paths = self._find_files()
            self._seen = dict.fromkeys(self._paths) | self._seen
            self._helpers.track_late_imports(self._seen.values())
            self._watch_helpers()
            now = {path: contents(path) for path in self._seen}
            if now == last and (saved := [path for path in now if now[path] != self._seen[path]]):
                self._seen = dict(now)
                try:
                    self._reload(saved)
                except Exception:
                    logger.exception("A reload failed")
            last = now

    def _reload(self, saved: list[Path]) -> None:
        errors: list[str] = []
        for path in self._modules.keys() - self._paths:  # it has left its folder
            del self._modules[path]
        helpers = [path for path in saved if path in self._helpers.paths]
        # It stays set until all files have run well with the new helpers.
        self._helpers_are_stale |= bool(helpers)
        if run_all := self._helpers_are_stale:
            with _reported(errors), self._helpers.reimporting():
                self._require_content([*helpers, *self._modules.keys() & saved])
                self._modules |= {path: self._load(path) for path in self._modules}
                self._helpers_are_stale = False
        for path in self._paths:
            if path in saved and not (run_all and path in self._modules):
                with _reported(errors):
                    self._require_content([path])
                    self._read(path)
        with self._palette.runtime.batch():
            reload = self._apply()
        reload.errors[:0] = errors
        self._on_reload(reload)

    def _require_content(self, paths: list[Path]) -> None:
        for path in paths:
            # Editors empty a file before they write it.
            if self._seen[path] == b"" and path.name != "__init__.py":
                raise ValueError(f"{path}: it is empty, so it counts as half-written.")

    def _read(self, path: Path) -> None:
        if path == self._config_path:
            self._waiting_config = PaletteConfig.from_file(path)
        else:
            self._modules[path] = self._load(path)

    def _load(self, path: Path) -> list[Tool]:
        self._helpers.add_tools_file(path)
        try:
            with self._helpers.tracking():
                return load_tools(path)
        except ValueError as error:
            raise ValueError(_with_advice(error)) from error
        finally:
            self._watch_helpers()

    def _watch_helpers(self) -> None:
        self._seen |= {p: contents(p) for p in self._helpers.paths if p not in self._seen}

    def _apply(self) -> Reload:
        """Apply what was read. What fails is kept for the next save, which may complete it."""
        errors, before, old_config = [], self._source.tools, dict(self._palette.config)
        for step in (self._register, self._configure):
            try:
                step()
            except ValueError as error:
                errors.append(str(error))
        after = self._source.tools
        errors += [
            f"always_visible names {name!r}, which is gone. No agent can start until it is back."
            for name in self._palette.config.always_visible
            if name in before and name not in after
        ]
        return Reload(
            added=sorted(after.keys() - before.keys()),
            changed=sorted(name for name in after if before.get(name, after[name]) != after[name]),
            removed=sorted(before.keys() - after.keys()),
            config_changed=dict(self._palette.config) != old_config,
            errors=errors,
        )

    def _register(self) -> None:
        try:
            self._source.update(tool for tools in self._modules.values() for tool in tools)
        except ValueError as error:
            raise ValueError(
                f"{', '.join(map(str, self._modules))}: {_with_advice(error)}"
            ) from error

    def _configure(self) -> None:
        if (config := self._waiting_config) is None:
            return
        ranker = self._palette.config.ranker
        if not isinstance(ranker, str) and "ranker" not in config.model_fields_set:
            config = config.model_copy(update={"ranker": ranker})  # no file could name it
        try:
            self._palette.reload(config)
        except (ValueError, ImportError) as error:
            raise ValueError(f"{self._config_path}: {error}") from error
        self._waiting_config = None


@contextmanager
def _reported(errors: list[str]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        errors.append(f"{str(error).rstrip('.')}. The last good version stays.")


def _with_advice(error: ValueError) -> str:
    advice = " If a watched file has @runtime.tool, remove that: the watcher registers its tools."
    return f"{error}{advice if 'is already registered' in str(error) else ''}"


def _log(reload: Reload) -> None:
    for error in reload.errors:
        logger.warning("Reload: %s", error)
