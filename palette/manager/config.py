"""What a palette hides, and how much one search gives."""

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
    """Keys may also be spelt in camelCase."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        arbitrary_types_allowed=True,
        hide_input_in_errors=True,
    )

    always_visible: list[str] = []
    """Exact names shown before any search. Each must be registered when an agent arrives."""
    defer: list[str] = Field(default=["*"], min_length=1)
    """Patterns of the tools to hide."""
    keep: list[str] = []
    """Patterns never hidden, for tools that may come and go."""
    enforce: bool = Field(default=True, strict=True)
    """Whether a hidden tool is refused when called, or only left out of requests."""
    share_with_ancestors: bool = Field(default=True, strict=True)
    """Whether ancestors see a child's unlock while it has it, or only pass it through."""
    max_catalog_bytes: int = Field(default=16_000, strict=True, ge=0)
    """The catalog names hidden tools while they fit in this. Under 500, it only counts them."""
    max_results: Count = 8
    """The most tools that a query loads. Tools that are asked for by name all load."""
    max_query_chars: Count = 400
    description_max_chars: Count = 240
    max_unlocked: Count | None = None
    """Beyond this many, an agent's least recently used unlocks are hidden again."""
    max_load_bytes: Count | None = 2500
    """A search loads definitions while they fit in this, and lists the next best in a line each."""
    max_result_chars: Count | None = 40_000
    """A session cuts a longer result, and offers `tool_result` to read the rest."""
    hints: dict[str, list[str]] = Field(default={}, repr=False)
    """From a tool's name to phrases that find it. Names that are not registered are no error."""
    ranker: str | Ranker = "lexical"
    """`lexical`, `semantic`, `semantic:<model or folder>`, or an object of your own."""

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        """Read TOML, JSON or YAML, a `pyproject.toml`, or a `cordis.patch.yml`.

        Raises:
            ValueError: The file cannot be read, or holds a bad setting. The message names both.
        """
        try:
            return cls.model_validate(read_settings(Path(path)))
        except ValidationError as error:
            hint = ""
            if any(problem["type"] == "extra_forbidden" for problem in error.errors()):
                hint = f" Use these, each in one spelling only: {', '.join(cls.model_fields)}."
            raise ValueError(f"{path}: {problems(error)}.{hint}") from None

    @field_validator("always_visible", "defer", "keep")
    @classmethod
    def _check_blanks(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            if not entry or entry != entry.strip():
                raise ValueError(f"{entry!r} is blank or has spaces around it, so matches no tool")
        return entries

    @field_validator("always_visible")
    @classmethod
    def _check_names(cls, names: list[str]) -> list[str]:
        if TOOL_SEARCH in names:
            raise ValueError(f"{TOOL_SEARCH} is always visible; leave it out")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{repeated[0]!r} is listed twice; list it once")
        return names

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
