"""The palette's settings: which tools it hides, and how much one search loads."""

from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from palette.files import problems
from palette.manager.config_file import read_settings
from palette.search import Ranker

TOOL_SEARCH = "tool_search"

Count = Annotated[int, Field(strict=True, gt=0)]


class PaletteConfig(BaseModel):
    """The settings of a `Palette`. Keys may also be written in camelCase."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        arbitrary_types_allowed=True,
        hide_input_in_errors=True,
    )

    always_visible: list[str] = []
    """Exact names of baseline tools. Each must be registered by the time an agent is created."""
    defer: list[str] = Field(default=["*"], min_length=1)
    """Patterns of the tools to hide."""
    keep: list[str] = []
    """Patterns of tools that are never hidden. These tools need not be registered."""
    enforce: bool = Field(default=True, strict=True)
    """Whether a hidden tool is refused when called, or only left out of requests."""
    share_with_ancestors: bool = Field(default=True, strict=True)
    """Whether an agent's ancestors also see a tool for as long as the agent has it unlocked."""
    max_catalog_bytes: int = Field(default=16_000, strict=True, ge=0)
    """The catalog's size limit. Tools that do not fit are only counted.

    With a limit under 500, the catalog names no tools and only counts them.
    """
    hide_above_bytes: int = Field(default=0, strict=True, ge=0)
    """An agent whose hidden definitions are no larger gets them all in its first request."""
    groups: dict[str, Annotated[str, Field(max_length=200)]] = Field(default={}, repr=False)
    """A few words on what each group is for, by its name. The catalog shows them."""
    search_name: str = Field(default=TOOL_SEARCH, pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,47}$")
    """What the model sees in place of `tool_search`, which xAI reserves. Hooks see no change."""
    max_results: Count = 8
    """The most tools that one query unlocks. Tools requested by name may exceed this number."""
    max_query_chars: Count = 400
    description_max_chars: Count = 240
    max_unlocked: Count | None = None
    """The most unlocks for one agent. Beyond it, the least recently used are hidden again."""
    max_load_bytes: Count | None = 2500
    """The size limit for the definitions that a search unlocks. Further matches are only listed."""
    max_result_chars: Count | None = 40_000
    """A session truncates a longer tool result, and offers `tool_result` to read the rest."""
    hints: dict[str, list[str]] = Field(default={}, repr=False)
    """Extra search phrases for each tool, by name. The tool need not be registered."""
    ranker: str | Ranker = "lexical"
    """`lexical`, `semantic`, `semantic:<model or folder>`, or your own `Ranker`."""

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        """Read TOML, JSON or YAML, a `pyproject.toml`, or a `cordis.patch.yml`.

        Raises:
            ValueError: The file cannot be read, or a setting is invalid. The message names the
                file and the cause.
        """
        try:
            return cls.model_validate(read_settings(Path(path)))
        except ValidationError as error:
            hint = ""
            if any(problem["type"] == "extra_forbidden" for problem in error.errors()):
                hint = f" Use these keys, each in one spelling only: {', '.join(cls.model_fields)}."
            raise ValueError(f"{path}: {problems(error)}.{hint}") from None

    @field_validator("always_visible", "defer", "keep")
    @classmethod
    def _check_blanks(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            if not entry or entry != entry.strip():
                raise ValueError(
                    f"{entry!r} is blank or has spaces around it, so it matches no tool"
                )
        return entries

    @field_validator("always_visible")
    @classmethod
    def _check_names(cls, names: list[str]) -> list[str]:
        if TOOL_SEARCH in names:
            raise ValueError(f"{TOOL_SEARCH} is always visible; leave it out")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{repeated[0]!r} is listed twice; list it once")
        return names

    @field_validator("search_name")
    @classmethod
    def _check_search_name(cls, name: str) -> str:
        if name in ("tool_call", "tool_read", "tool_result"):
            raise ValueError(f"{name} is the name of another of the palette's tools")
        return name

    @field_validator("ranker", mode="before")
    @classmethod
    def _check_ranker(cls, ranker: Any) -> Any:
        if isinstance(ranker, str):
            valid = ranker == "lexical" or ranker.partition(":")[0] == "semantic"
        else:
            valid = isinstance(ranker, Ranker) and not isinstance(ranker, type)
        if not valid:
            raise ValueError("use 'lexical', 'semantic', or an object with update() and rank()")
        return ranker
