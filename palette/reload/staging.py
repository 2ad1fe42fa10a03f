"""Holds the tools and settings that have been read, until they can be applied together.

Renaming a baseline tool takes two saves: one of its module, and one of the config. With only the
first applied, no agent could start. So that save is refused, and stays staged until the second.
"""

from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from palette.manager import Palette, PaletteConfig
from palette.runtime import Agent, Tool, ToolSource


class Reload(BaseModel):
    """The outcome of one save, or of several in quick succession."""

    added: list[str] = []
    changed: list[str] = []
    """Tools that were reloaded, whether or not their definitions changed."""
    removed: list[str] = []
    config_changed: bool = False
    errors: list[str] = []


class Staging:
    """The latest contents of the files, which may not have been applied yet.

    Attributes:
        modules: The tools of each file.
        config: The config file's settings, until they have been applied.
    """

    def __init__(self, palette: Palette, scope: Agent | None, config_path: Path | None) -> None:
        self._palette, self._runtime, self._config_path = palette, palette.runtime, config_path
        self._scope, self._source = scope, ToolSource(palette.runtime, scope)
        self.modules: dict[Path, list[Tool]] = {}
        self.config: PaletteConfig | None = None
        self._applied_modules: dict[Path, list[Tool]] = {}
        self._has_applied = False

    def discard(self, path: Path) -> None:
        """Drop what a refused save of a file left staged, because the file has changed again."""
        if path == self._config_path:
            self.config = None
        elif path in self._applied_modules:
            self.modules[path] = self._applied_modules[path]
        else:
            self.modules.pop(path, None)

    def apply(self) -> Reload:
        """Apply the staged tools and settings, or raise ValueError and change nothing."""
        tools = [tool for each in self.modules.values() for tool in each]
        with self._runtime.batch():
            before, old_config = self._source.tools, dict(self._palette.config)
            if self._has_applied:  # on the first load, the host may not have registered its tools
                self._check_baseline({tool.name for tool in tools})
            self._register(tools)
            try:
                self._configure()
            except ValueError:
                self._source.update(before.values())
                raise
            self._applied_modules, self._has_applied = self.modules.copy(), True
            after = self._source.tools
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
        self._source.dispose()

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

    def _register(self, tools: list[Tool]) -> None:
        try:
            self._source.update(tools)
        except ValueError as error:
            raise ValueError(
                f"{', '.join(map(str, self.modules))}: {with_advice(error)}"
            ) from error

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


def with_advice(error: ValueError) -> str:
    """Return the error's message, with advice if a tool was registered twice."""
    advice = " If a watched file has @runtime.tool, remove that: the watcher registers its tools."
    return f"{error}{advice if 'is already registered' in str(error) else ''}"
