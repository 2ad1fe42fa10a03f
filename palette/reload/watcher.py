"""Watches tool modules and a config file, and applies each save that leaves them usable.

A thread polls the files. Each saved file is read into a `Staging` area, which then applies the
tools and the settings together, or not at all.
"""

import asyncio
import inspect
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Self

from palette.manager import Palette, PaletteConfig
from palette.reload.helpers import Helpers, contents
from palette.reload.modules import ToolsFile, files_in, read_tools_file, subfolders_with_modules
from palette.reload.polling import Poller
from palette.reload.staging import Reload, Staging, with_advice
from palette.runtime import Agent

logger = logging.getLogger("palette")

_POLLS_BETWEEN_WARNINGS = 10
_STOP_CHECK_SECONDS = 0.1


class Watcher:
    """Applies settings, tool modules and an MCP config whenever they are saved.

    Use it with `with` or `async with`, while the palette is loaded. Leaving the block removes the
    modules' tools and attachments, and stops the servers. With `async with`, modules always run on
    the event loop's thread.

    Args:
        palette: The palette.
        config: A file of settings, as for `PaletteConfig.from_file`.
        tools: Python files, as for `load_tools`, and folders. In a folder, every `*.py` file that
            does not begin with `_` is watched, including files that are added or removed later.
        mcp_config: An MCP client's config file, as for `palette.mcp.connect`.
        scope: The agent whose scope gets the tools. Without it, they are global.
        on_reload: Called with each `Reload`, on the watcher's thread. By default it logs errors.

    Raises:
        ValueError: On entering, if a file is invalid. After that, an invalid save is reported to
            `on_reload`, and the file's last good version stays in effect.
    """

    def __init__(
        self,
        palette: Palette,
        *,
        config: str | PathLike[str] | None = None,
        tools: Iterable[str | PathLike[str]] = (),
        mcp_config: str | PathLike[str] | None = None,
        scope: Agent | str | None = None,
        on_reload: Callable[[Reload], object] | None = None,
    ) -> None:
        if isinstance(tools, (str, PathLike)):
            raise TypeError(f"Expected a list of files, not one: write tools=[{tools!r}].")
        if inspect.iscoroutinefunction(on_reload):
            raise TypeError("on_reload runs on the watcher's thread, so it cannot be async.")
        self._palette = palette
        self._config_path = None if config is None else Path(config).absolute()
        self._mcp_path = None if mcp_config is None else Path(mcp_config).expanduser().absolute()
        self._given = [Path(path).absolute() for path in (*tools, *filter(None, [config]))]
        self._folders = {path for path in self._given if path.is_dir()}
        self._on_reload = on_reload or _log
        self._scope = None if scope is None else palette.runtime.agents.require(scope)

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            self._load_files(undo)
            self._start(undo, loop=None)
        return self

    def __exit__(self, *exc_info: object) -> None:
        try:
            self._stop()
        finally:
            self._undo.close()

    async def __aenter__(self) -> Self:
        with ExitStack() as undo:
            self._load_files(undo)
            loop = asyncio.get_running_loop()
            starting = asyncio.ensure_future(asyncio.to_thread(self._start, undo, loop))
            try:
                await asyncio.shield(starting)
            except asyncio.CancelledError:  # the thread goes on, so undo what it starts
                await starting
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            await asyncio.to_thread(self._stop)
        finally:
            self._undo.close()

    def _load_files(self, undo: ExitStack) -> None:
        self._paths = self._find_files()
        watched = [*self._paths, *filter(None, [self._mcp_path])]
        self._seen = {path: contents(path) for path in watched}
        self._staging = Staging(self._palette, self._scope, self._config_path)
        self._helpers = Helpers()
        self._helpers_are_stale = False
        self._warned: set[str] = set()
        for path in self._paths:
            self._read(path)
        self._staging.apply(_raise)
        undo.callback(self._staging.dispose)

    def _start(self, undo: ExitStack, loop: asyncio.AbstractEventLoop | None) -> None:
        """Start the servers and the polling. If that succeeds, take over `undo`."""
        with ExitStack() as running:
            if self._mcp_path:
                from palette.reload.servers import WatchedServers

                self._servers = WatchedServers(self._palette, self._mcp_path, self._scope)
                running.callback(self._servers.close)
                self._servers.update(_raise)
            self._warn_of_ignored()
            self._warn_of_unwatched()
            self._loop, self._last_poll, self._polls = loop, self._seen, count(1)
            self._process = os.getpid()
            self._poller = Poller(self._poll)
            running.callback(self._poller.stop)
            self._stop, self._undo = running.pop_all().close, undo.pop_all()

    def _find_files(self) -> list[Path]:
        found = [files_in(path) if path in self._folders else [path] for path in self._given]
        return [*dict.fromkeys(file for files in found for file in files)]

    def _poll(self) -> bool:
        """Apply the saves that two polls in a row have seen. Return whether to go on."""
        # Polling works on every file system. And unlike watching a folder for events, it is not
        # delayed by another file that changes constantly, such as a log.
        if self._scope and not self._scope.alive:
            return False
        self._paths = self._find_files()
        self._seen = dict.fromkeys(self._paths) | self._seen
        self._helpers.track_late_imports(self._seen.values())
        self._watch_helpers()
        now = {path: contents(path) for path in self._seen}
        saved = [path for path in now if now[path] != self._seen[path]]
        if saved and now == self._last_poll:
            self._seen = dict(now)
            try:
                self._apply(saved)
            except Exception:
                logger.exception("A reload failed")
        self._last_poll = now
        if next(self._polls) % _POLLS_BETWEEN_WARNINGS == 0:
            self._warn_of_ignored()
        return True

    def _apply(self, saved: list[Path]) -> None:
        loop = self._loop if os.getpid() == self._process else None  # a fork leaves it behind
        reload = self._reload(saved) if loop is None else self._reload_on(loop, saved)
        if reload is None:
            return
        if self._mcp_path in saved:
            with _reported(reload.errors):
                reload.servers = self._servers.update(partial(_report, reload.errors))
        self._warn_of_ignored()
        self._warn_of_unwatched()
        self._on_reload(reload)

    def _reload_on(self, loop: asyncio.AbstractEventLoop, saved: list[Path]) -> Reload | None:
        """Reload on the thread that first ran the modules, to which their objects may be bound."""

        async def reload() -> Reload:
            return self._reload(saved)

        future = asyncio.run_coroutine_threadsafe(reload(), loop)
        while not wait([future], timeout=_STOP_CHECK_SECONDS).done:
            if self._poller.stopped.is_set() and not loop.is_running():
                return None
        return future.result()

    def _reload(self, saved: list[Path]) -> Reload:
        errors: list[str] = []
        modules, unreadable = self._staging.modules, self._staging.unreadable
        unreadable.update(path for path in saved if path != self._config_path)  # until it has run
        unreadable.intersection_update(self._paths)
        for path in modules.keys() - self._paths:  # the file was removed from its folder
            del modules[path]
        for path in set(saved).intersection(self._paths):
            self._staging.discard(path)
        helpers = [path for path in saved if path in self._helpers.paths]
        # The flag stays set until every tools file has run successfully with the new helpers.
        self._helpers_are_stale |= bool(helpers)
        run_all = self._helpers_are_stale
        if run_all:
            with _reported(errors), self._helpers.reimporting():
                self._require_content([*helpers, *modules.keys() & saved])
                modules |= {path: self._load(path) for path in modules}
                self._helpers_are_stale = False
        for path in self._paths:
            if path in saved and not (run_all and path in modules):
                with _reported(errors):
                    self._require_content([path])
                    self._read(path)
        reload = Reload()
        with _reported(errors):
            reload = self._staging.apply(partial(_report, errors))
        reload.errors = errors
        return reload

    def _warn_of_ignored(self) -> None:
        """Warn once about each subfolder and each hint that has no effect."""
        in_use = [*self._paths, *self._helpers.paths]
        warnings = {
            f"{folder} is ignored, as subfolders are not searched for tools. Add it to the "
            "watched paths, or begin its name with an underscore."
            for watched in self._folders
            for folder in subfolders_with_modules(watched)
            if not any(path.is_relative_to(folder) for path in in_use)
        }
        warnings |= {
            f"The hints for {name!r} have no effect at present: no tool has exactly that name."
            for name in self._staging.unknown_names(self._palette.config.hints)
        }
        self._warn_once(warnings)

    def _warn_of_unwatched(self) -> None:
        unwatched = self._helpers.unwatched([*self._staging.modules, *self._helpers.paths])
        self._warn_once(
            {
                f"A save of {path} is not reloaded. A tools file imports it as {name!r}, but the "
                "host had imported it first, or it lies outside that file's folder."
                for name, path in unwatched.items()
            }
        )

    def _warn_once(self, warnings: set[str]) -> None:
        for warning in sorted(warnings - self._warned):
            logger.warning("%s", warning)
        self._warned |= warnings

    def _require_content(self, paths: list[Path]) -> None:
        for path in paths:
            # Editors empty a file before they write it.
            if self._seen[path] == b"" and path.name != "__init__.py":
                raise ValueError(f"{path}: it is empty, so it is assumed to be half-written.")

    def _read(self, path: Path) -> None:
        if path == self._config_path:
            self._staging.config = PaletteConfig.from_file(path)
        else:
            self._staging.modules[path] = self._load(path)

    def _load(self, path: Path) -> ToolsFile:
        self._helpers.add_tools_file(path)
        try:
            with self._helpers.tracking():
                file = read_tools_file(path)
            self._staging.unreadable.discard(path)
            return file
        except ValueError as error:
            raise ValueError(with_advice(error)) from error
        finally:
            self._watch_helpers()

    def _watch_helpers(self) -> None:
        self._seen |= {p: contents(p) for p in self._helpers.paths if p not in self._seen}


@contextmanager
def _reported(errors: list[str]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        _report(errors, error)


def _report(errors: list[str], error: ValueError) -> None:
    errors.append(f"{str(error).rstrip('.')}. The last good version stays.")


def _raise(error: ValueError) -> None:
    raise error


def _log(reload: Reload) -> None:
    for error in reload.errors:
        logger.warning("Reload: %s", error)
