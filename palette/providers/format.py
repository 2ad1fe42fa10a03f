"""What the providers' formats share: the public methods, and resuming from a request."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from palette.manager import TOOL_SEARCH, Palette
from palette.providers.replies import Json
from palette.runtime import Agent, ToolSchema
from palette.wire import TOOL_CALL, Call, Conversation, Opening, names_in, unwrap

_GUIDE = re.compile(r"<tool_guide>\n.*\n</tool_guide>", re.DOTALL)


class Past(NamedTuple):
    """What a request tells of its conversation."""

    system: str
    listed: list[ToolSchema]
    """The tools that it declared, deferred or not."""
    loaded: list[str]
    calls: list[Call]
    results: Mapping[str, str]
    """Their text, by the call's id."""


class Format(Conversation):
    """One for each conversation. `resume` takes the last request of one that began elsewhere."""

    def __init__(
        self, palette: Palette, agent: Agent | str, *, resume: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(palette, agent)
        if resume is not None:
            self._resume(resume)

    def declare(self) -> list[Json]:
        """The `tools` of the next request."""
        return [to_jsonable_python(self._render(schema)) for schema in self._listed().values()]

    @abstractmethod
    async def answer(self, reply: Any) -> list[Json]:
        """Run the reply's calls. Returns the assistant's turn, untouched, and then the results."""

    @abstractmethod
    def _render(self, schema: ToolSchema) -> Json: ...

    @abstractmethod
    def _read(self, request: Mapping[str, Any]) -> Past: ...

    def _resume(self, request: Mapping[str, Any]) -> None:
        try:
            past = self._read(request)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise ValueError(
                f"Cannot resume from this ({error!r}). Pass the arguments of the conversation's "
                f"last request, as {type(self).__name__} made them."
            ) from error
        listed = {schema.name: schema for schema in past.listed}
        found = _GUIDE.search(past.system)
        if TOOL_SEARCH in listed or found:  # or else it began without a palette
            told = [
                name
                for call in past.calls
                if self._is_exempt(_target(call))
                for name in names_in(past.results.get(call.id, ""))
            ]
            self._bridge.resume(name for name in (*past.loaded, *told) if name != TOOL_CALL)
            guide = found[0] if found else self.instructions
            self._opening = Opening(guide, listed)


def _target(call: Call) -> str:
    try:
        return unwrap(call.name, call.arguments)[0]
    except ValueError:
        return call.name
