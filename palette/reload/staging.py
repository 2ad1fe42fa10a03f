"""Holds the tools and settings that have been read, until they can be applied together.

Renaming a baseline tool takes two saves: one of its module, and one of the config. With only the
first applied, no agent could start. So that save is refused, and stays staged until the second.
Moving a tool to another file takes two as well. Meanwhile only the file that clashes is held back.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from pydantic import BaseModel

from palette.manager import Palette, PaletteConfig
from palette.reload.attachments import Attachments, call_all, detach, put_in_place
from palette.reload.modules import ToolsFile, errors_of
from palette.runtime import Agent, ToolSource

Files = dict[Path, ToolsFile]


class Reload(BaseModel):
    """The outcome of one save, or of several in quick succession."""

    added: list[str] = []
    changed: list[str] = []
    """Tools that were reloaded, whether or not their definitions changed."""
    removed: list[str] = []
    config_changed: bool = False
    servers: list[str] = []
    """The MCP servers that were started, restarted or stopped."""
    errors: list[str] = []


class Staging:
    """The latest contents of the files, which may not have been applied yet.

    Attributes:
        modules: What each tools file has defined.
        config: The config file's settings, until they have been applied.
        unreadable: The tools files whose latest save could not be run.
    """

    def __init__(self, palette: Palette, scope: Agent | None, config_path: Path | None) -> None:
        self._palette, self._runtime, self._config_path = palette, palette.runtime, config_path
        self._scope, self._source = scope, ToolSource(palette.runtime, scope)
        self.modules: Files = {}
        self.config: PaletteConfig | None = None
        self.unreadable: set[Path] = set()
        self._applied_modules: Files = {}
        self._attached: dict[Path, Attachments] = {}
        self._cleanups: list[Callable[[], object]] = []
        self._has_applied = False

    def discard(self, path: Path) -> None:
        """Drop what a refused save of a file left staged, because the file has changed again."""
        if path == self._config_path:
            self.config = None
        elif path in self._applied_modules:
            self.modules[path] = self._applied_modules[path]
        else:
            self.modules.pop(path, None)

    def apply(self, hold_back: Callable[[ValueError], None]) -> Reload:
        """Apply the staged files and settings, or raise ValueError and change nothing.

        Args:
            hold_back: Called with the error of a file that clashes. If it returns, the other files
                are applied, with that file's last good version.
        """
        try:
            with self._runtime.batch():
                before, old_config = self._source.tools, dict(self._palette.config)
                self._replace(hold_back)
                after = self._source.tools
        finally:
            self._clean_up()
        return Reload(
            added=sorted(after.keys() - before.keys()),
            changed=sorted(name for name in after if before.get(name, after[name]) != after[name]),
            removed=sorted(before.keys() - after.keys()),
            config_changed=dict(self._palette.config) != old_config,
        )

    def unknown_names(self, names: Iterable[str]) -> list[str]:
        """Return the names that no registered tool has, in any scope."""
        with self._runtime.batch():
            unknown = [name for name in names if not self._runtime.get(name)]
            resolvers = [*map(self._runtime.resolver, self._runtime.agents)] if unknown else []
            return [name for name in unknown if not any(r.nearest(name)[0] for r in resolvers)]

    def dispose(self) -> None:
        with self._runtime.batch():
            self._source.dispose()
            self._detach(self._attached.values())
        self._clean_up()

    def _replace(self, hold_back: Callable[[ValueError], None]) -> None:
        # The old attachments go last, so that no failure leaves a tool without its guard.
        files, before = self.modules.copy(), self._source.tools
        is_incomplete = bool(self.unreadable)
        while clash := self._clash(files):
            path, error = clash
            hold_back(error)
            is_incomplete = True
            if path in self._applied_modules:
                files[path] = self._applied_modules[path]
            else:
                del files[path]
        attached: dict[Path, Attachments] = {}
        try:
            for path in self._changed(files):
                attached[path] = Attachments(self._runtime, self._scope)
                if setup := files[path].setup:
                    with errors_of(path):
                        setup(attached[path])
            tools = [tool for file in files.values() for tool in file.tools]
            if self._has_applied:  # on the first load, the host may not have registered its tools
                self._check_baseline({tool.name for tool in tools})
            self._source.update(tools)
            self._configure()
        except BaseException:
            self._source.update(before.values())
            self._detach(attached.values())
            raise
        for path, each in attached.items():
            put_in_place(each, self._attached.get(path))
        # A removed file's guards may have moved to one that has not been applied.
        remaining = self._attached.keys() if is_incomplete else files.keys()
        kept = {p: e for p, e in self._attached.items() if p in remaining and p not in attached}
        self._detach(each for path, each in self._attached.items() if path not in kept)
        self._attached, self._applied_modules, self._has_applied = kept | attached, files, True

    def _changed(self, files: Files) -> list[Path]:
        return [path for path, file in files.items() if file is not self._applied_modules.get(path)]

    def _clash(self, files: Files) -> tuple[Path, ValueError] | None:
        """Return a changed file that brings a name which another file or the host has."""
        counts = Counter(tool.name for file in files.values() for tool in file.tools)
        for path in reversed(self._changed(files)):
            old = self._applied_modules.get(path, ToolsFile([]))
            brought = Counter(t.name for t in files[path].tools) - Counter(
                t.name for t in old.tools
            )
            for name in brought:
                if counts[name] > 1:
                    having = [p for p in files if any(t.name == name for t in files[p].tools)]
                    text = f"Two tools are named {name!r}. Rename one."
                    return path, ValueError(f"{', '.join(map(str, having))}: {text}")
                if self._source.is_taken(name):
                    text = f"A tool named {name!r} is already registered. Rename one."
                    return path, ValueError(f"{path}: {with_advice(text)}")
        return None

    def _detach(self, attachments: Iterable[Attachments]) -> None:
        for each in attachments:
            self._cleanups += detach(each)

    def _clean_up(self) -> None:
        cleanups, self._cleanups = self._cleanups, []
        call_all(cleanups)

    def _check_baseline(self, new_names: set[str]) -> None:
        """Raise ValueError if applying would leave a name in `always_visible` without a tool."""
        old_baseline = self._palette.config.always_visible
        baseline = (self.config or self._palette.config).always_visible
        # Only added names must be registered now. An older, unregistered name may belong to a
        # framework tool, which exists only during a run.
        added = [name for name in baseline if name not in old_baseline]
        # Only the watched files provide these names: no global tool would take their place.
        only_here = [n for n in self._source.tools if not (self._scope and self._runtime.get(n))]
        absent = {*self.unknown_names(added), *only_here} - new_names
        missing = [name for name in baseline if name in absent]
        if missing:
            raise ValueError(
                f"always_visible names {', '.join(map(repr, missing))}, which would not be "
                "registered, so no agent could start. Correct the setting or the tool's name"
            )

    def _configure(self) -> None:
        if (config := self.config) is None:
            return
        ranker = self._palette.config.ranker
        if not isinstance(ranker, str) and "ranker" not in config.model_fields_set:
            # A file cannot specify a ranker object, so keep the one that the host passed in.
            config = config.model_copy(update={"ranker": ranker})
        try:
            self._palette.reload(config)
        except (ValueError, ImportError) as error:
            raise ValueError(f"{self._config_path}: {error}") from error
        self.config = None


def with_advice(error: object) -> str:
    """Return the error's message, with advice if a tool was registered twice."""
    advice = " If a watched file has @runtime.tool, remove that: the watcher registers its tools."
    return f"{error}{advice if 'is already registered' in str(error) else ''}"
