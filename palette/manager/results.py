"""The results of a search and of `Palette.explain`.

The class docstrings of `SearchResult`, `Match` and `Related` are part of the output schema of
`tool_search`, which a model may read.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from palette.runtime import ToolResult

_WIRE = ConfigDict(frozen=True, alias_generator=to_camel, validate_by_name=True)


class Match(BaseModel):
    """A tool that a search found. `enabled` says whether the agent has it unlocked."""

    model_config = _WIRE

    name: str
    description: str
    enabled: bool
    newly_unlocked: bool


class Related(BaseModel):
    """A tool that a search names in one line, but does not unlock."""

    model_config = _WIRE

    name: str
    description: str


class SearchResult(BaseModel):
    """What a search found. `model_dump(by_alias=True)` is the value of `tool_search`."""

    model_config = _WIRE

    query: str
    matches: list[Match]
    """Tools that were hidden, best first."""
    newly_unlocked: list[str]
    already_loaded: list[str]
    unknown: list[str]
    visible_global_count: int
    hidden_global_count: int
    released: list[str] = Field(default=[], exclude_if=lambda names: not names)
    """Tools that were hidden again to stay within `max_unlocked`."""
    left_out: list[str] = Field(default=[], exclude_if=lambda names: not names)
    """The surplus when one name matches more than `max_results` hidden tools."""
    related: list[Related] = Field(default=[], exclude_if=lambda tools: not tools)
    """The next best tools, which are not loaded."""
    unmentioned: list[str] = Field(default=[], exclude=True)
    """If nothing matches well, the query's words that no tool mentions. Shown only in `text`."""
    outages: list[str] = Field(default=[], exclude=True)
    """Sentences on the servers that are down. Shown only in `text`."""
    wanted_again: list[str] = Field(default=[], exclude=True)
    """The tools in `already_loaded` that were named, or that the search would have loaded."""
    is_by_name: bool = Field(default=False, exclude=True)
    """Whether the search only looked up names."""
    is_preview: bool = Field(default=False, exclude=True)

    @property
    def text(self) -> str:
        """The result as the model reads it."""
        lines = self.lines()
        if not (self.matches or self.already_loaded or self.related):
            advice = " Search again with other words." if self.hidden_global_count else ""
            lines.append(f"No tool matches.{advice}")
        return "\n".join([*lines, *self.outages])

    def lines(self) -> list[str]:
        """Return the lines of `text`, without its advice for a search that found nothing."""
        lines = self.caveat()
        first = [name for name in self.wanted_again if name in self.already_loaded]
        others = [name for name in self.already_loaded if name not in first]
        if first:
            lines.append(f"Already loaded, so call directly: {', '.join(first)}.")
        for enabled, heading in (
            (True, "Loaded, and ready to call:"),
            (False, f"Not loaded; {self._how_to_load()}:"),
        ):
            matches = [match for match in self.matches if match.enabled is enabled]
            if matches and enabled and self.is_by_name:  # the definitions follow anyway
                lines.append(f"{heading} {', '.join(match.name for match in matches)}.")
            elif matches:
                lines.append(heading)
                lines += [f"- {m.name}: {' '.join(m.description.split())}" for m in matches]
        for label, names in (
            ("Also loaded" if first else "Already loaded, so call directly", others),
            ("Too many for one search, so ask again for", self.left_out),
            ("Unloaded to make room, until you search again", self.released),
            ("No tool is named", self.unknown),
        ):
            if names:
                lines.append(f"{label}: {', '.join(names)}.")
        return [*lines, *self._related_lines()]

    def caveat(self) -> list[str]:
        """Return the line that starts `text` if nothing matches well, or else an empty list."""
        if not self.unmentioned:
            return []
        return [
            f"No tool mentions: {', '.join(self.unmentioned)}. If nothing fits, try other "
            "words, in the tools' language, or there may be no such tool."
        ]

    def notes(self) -> list[str]:
        """Return the lines of `text` that help with the next search."""
        return [*self.caveat(), *self._related_lines()]

    def _how_to_load(self) -> str:
        unlock = ", and with `unlock` true" if self.is_preview else ""
        return f"to load one, search with its name in `names`{unlock}"

    def _related_lines(self) -> list[str]:
        if not self.related:
            return []
        heading = f"Related, and not loaded; {self._how_to_load()}:"
        return [heading, *(f"- {each.name}: {each.description}" for each in self.related)]


class SearchOutcome(ToolResult):
    """What `tool_search` returns."""

    found: SearchResult = Field(exclude=True, repr=False)


class Explanation(BaseModel):
    """Why an agent does or does not see a tool. `str()` gives a sentence."""

    model_config = ConfigDict(frozen=True)

    agent: str
    name: str
    status: Literal[
        "baseline", "unlocked", "hidden", "forbidden", "filtered", "local", "not_registered"
    ]
    by: str | None = None
    """The id of the agent that unlocked the tool, or whose restriction forbids it."""

    def __str__(self) -> str:
        reason = {
            "baseline": "in the baseline",
            "unlocked": f"unlocked by {self.by!r}",
            "hidden": "hidden until a search unlocks it",
            "forbidden": f"forbidden by a restriction on {self.by!r}",
            "filtered": "left out of its requests by the host",
            "local": "local to it",
            "not_registered": "not registered",
        }[self.status]
        return f"For agent {self.agent!r}, {self.name!r} is {reason}."
