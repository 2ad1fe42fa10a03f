"""Rewrites a model's stream of events, so that it shows the real calls."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, Protocol, Self


class Rewriter(Protocol):
    def is_wrapped(self, item: Any) -> bool: ...
    def unwrapped(self, call: Any) -> Any: ...
    async def real_item(self, item: Any) -> Any: ...


class RewrittenStream:
    """A model's stream, which `start` opens at the first read.

    It is no generator, because that would close the model's stream while an error from a read is
    still on its way. The SDK needs the error first, since it may cancel the closing.
    """

    def __init__(self, start: Callable[[], AsyncIterator[Any]], rewriter: Rewriter) -> None:
        self._source: AsyncIterator[Any] | None = None
        self._events = self._rewritten(start, rewriter)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._events)

    async def aclose(self) -> None:
        await self._events.aclose()
        if close := getattr(self._source, "aclose", None):
            await close()

    async def _rewritten(
        self, start: Callable[[], AsyncIterator[Any]], rewriter: Rewriter
    ) -> AsyncGenerator[Any, None]:
        self._source = start()
        async for event in _with_whole_calls(self._source, rewriter):
            if event.type == "response.output_item.done":
                event.item = await rewriter.real_item(event.item)
            elif event.type in ("response.completed", "response.incomplete"):
                output = event.response.output or ()
                event.response.output = [await rewriter.real_item(item) for item in output]
            yield event


async def _with_whole_calls(events: AsyncIterator[Any], rewriter: Rewriter) -> AsyncIterator[Any]:
    """Buffer a call of `tool_call` until it is complete, and then stream the real call."""
    buffered: dict[int, list[Any]] = {}
    async for event in events:
        index = getattr(event, "output_index", -1)
        if event.type == "response.output_item.added" and rewriter.is_wrapped(event.item):
            buffered[index] = [event]
        elif index in buffered and event.type != "response.output_item.done":
            buffered[index].append(event)
        else:
            if index in buffered:
                for each in _as_real(buffered.pop(index), rewriter.unwrapped(event.item)):
                    yield each
            yield event


def _as_real(events: list[Any], call: Any) -> list[Any]:
    """Rewrite the events that led up to a call. The first delta gets all of its arguments."""
    added, *later = events
    deltas = [each for each in later if each.type.endswith("arguments.delta")][:1]
    ends = [each for each in later if each.type.endswith("arguments.done")]
    start = call.model_copy(update={"arguments": ""}) if deltas else call
    return [
        added.model_copy(update={"item": start}),
        *(each.model_copy(update={"delta": call.arguments}) for each in deltas),
        *(
            each.model_copy(update={"name": call.name, "arguments": call.arguments})
            for each in ends
        ),
    ]
