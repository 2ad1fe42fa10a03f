"""The settings that every adapter takes."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from palette import Agent, Palette
from palette.manager import TOOL_SEARCH

logger = logging.getLogger("palette")

Setup = Callable[[Agent], object]
Parent = Agent | str | Callable[[Any], Agent | str]
Tenant = str | Callable[[Any], str | None]


@dataclass(eq=False)
class Adapter:
    """An adapter's settings.

    Attributes:
        palette: The palette.
        fixed: Never change the tool list, which preserves the prompt cache. The model calls found
            tools through `tool_call`. If false, each unlock adds to the list.
        setup: Called with each run's agent before its first step, to add restrictions or tools.
        parent: The parent of each run's agent, such as a tenant's agent, or a function that returns
            it for the run's context. A run that starts inside another run becomes a child of that
            run instead, which must itself be below `parent`.
        programs: Patterns of the runtime tools that Code Mode programs may call. The framework
            cannot see those calls, so without this a run gets no `run_code`.
        pauses: The exceptions by which the framework pauses a run. See `ToolRuntime.pause_on`.
        runs_unlisted: Whether the framework still runs a tool that a filter removed from the
            request.
        tenant: The tenant of each run, or a function that returns it for the run's context.
        small_model: As in `Session`. The list then grows, whatever `fixed` says.
    """

    palette: Palette
    fixed: bool = True
    setup: Setup | None = None
    parent: Parent | None = None
    programs: Sequence[str] | None = None
    pauses: tuple[type[Exception], ...] = ()
    runs_unlisted: bool = False
    tenant: Tenant | None = None
    small_model: bool = False
    _has_warned: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.programs, str):
            raise TypeError(f"programs takes a list of patterns: write [{self.programs!r}].")

    def _program_patterns(self) -> list[str]:
        """Return the patterns that Code Mode may call. Warn once if `programs=` is missing."""
        if self.programs is not None:
            return [TOOL_SEARCH, *self.programs] if self.programs else []
        if self.palette.runtime.get("run_code") and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "run_code is not offered in this framework's runs, as the framework cannot see a "
                "program's calls. Name the tools that programs may call: programs=[patterns]."
            )
        return []
