"""The model's boundary: a stand-in for whichever model serves a run."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from agents import Model, ModelProvider, ModelResponse, RunConfig

from palette.hosts import TOOL_CALL, TOOL_SEARCH, Run, StandIn, as_sent, refusal_for
from palette.hosts.openai_agents.step import Step, namespace_of

RECORDS, PENDING, _WORDS = "palette", "palette_pending", "palette_call"
OWNER = "palette_run"
"""The attribute of our `tool_call` by which a request tells whose it is."""
_PARAMETERS = (
    "system_instructions",
    "input",
    "model_settings",
    "tools",
    "output_schema",
    "handoffs",
    "tracing",
)


@dataclass
class AgentRun:
    """One agent's part in a run of the SDK."""

    name: str
    run: Run
    step: Step | None = None
    tool_choice: Any = None
    """What the agent must still satisfy. The SDK takes any call for that, a search too."""


class BoundaryModel(StandIn):
    """Passes a request on unchanged if it is not a `PaletteAgent`'s."""

    async def get_response(self, *positional: Any, **named: Any) -> ModelResponse:
        exchange = _Exchange(positional, named)
        response: ModelResponse = await exchange.send(self.original.get_response)
        response.output = [await exchange.real(item) for item in response.output]
        return response

    async def stream_response(self, *positional: Any, **named: Any) -> AsyncIterator[Any]:
        exchange = _Exchange(positional, named)
        async with aclosing(exchange.send(self.original.stream_response)) as events:
            async for event in events:
                if event.type == "response.output_item.done":
                    event.item = await exchange.real(event.item)
                elif event.type in ("response.completed", "response.incomplete"):
                    output = event.response.output or ()
                    event.response.output = [await exchange.real(item) for item in output]
                yield event

    def _reports_dispatch(self, *, stream: bool) -> bool:
        return False  # the SDK would wait for a report from this very object


class _Provider(StandIn):
    def get_model(self, name: str | None) -> Any:
        return at_boundary(self.original.get_model(name))


def at_boundary(model: Any) -> Any:
    is_bare = type(model) is not BoundaryModel and isinstance(model, Model)
    return BoundaryModel(model) if is_bare else model


def with_boundary(config: RunConfig | dict[str, Any] | None) -> RunConfig:
    config = RunConfig(**config) if isinstance(config, dict) else config or RunConfig()
    provider: ModelProvider = _Provider(config.model_provider)  # type: ignore[assignment]
    return replace(config, model=at_boundary(config.model), model_provider=provider)


class _Exchange:
    """One request and its reply."""

    def __init__(self, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
        self._names = _PARAMETERS[: len(positional)]
        self._request = dict(zip(self._names, positional, strict=True)) | named
        owners = (getattr(tool, OWNER, None) for tool in self._request["tools"])
        self._owner: AgentRun | None = next(filter(None, owners), None)
        self._real: dict[str, Any] = {}
        self._others: set[str] = set()

    def send(self, method: Any) -> Any:
        request = self._request
        if self._owner and self._owner.step:
            self._shorten(self._owner, self._owner.step)
        named = {key: value for key, value in request.items() if key not in self._names}
        return method(*map(request.get, self._names), **named)

    async def real(self, item: Any) -> Any:
        """Return an item of the reply as the SDK is to see it, with the run's record."""
        owner = self._owner
        if not (owner and owner.step) or item.type not in ("message", "function_call"):
            return item
        if item.type == "message":
            return _with_data(item, {RECORDS: {owner.name: owner.run.record()}})
        if item.call_id not in self._real:  # a stream has each call twice
            self._real[item.call_id] = await self._real_call(owner, owner.step, item)
        return self._real[item.call_id]

    def _shorten(self, owner: AgentRun, step: Step) -> None:
        request, settings = self._request, self._request["model_settings"]
        owner.tool_choice = settings.tool_choice or owner.tool_choice
        tools = step.definitions(request["tools"])
        history = [] if isinstance(request["input"], str) else request["input"]
        step.report(history)
        required = [owner.tool_choice] if isinstance(owner.tool_choice, str) else []
        request["tools"] = owner.run.boundary.declare(tools, step.convert, required)
        request["model_settings"] = replace(settings, tool_choice=owner.tool_choice)
        texts = request["system_instructions"], owner.run.session.instructions
        request["system_instructions"] = "\n\n".join(filter(None, texts)) or None
        request["input"] = [*map(_as_sent, history)] or request["input"]
        self._others = {t.name for key, t in tools.items() if key not in step.tools}
        self._others |= {handoff.tool_name for handoff in request["handoffs"]}

    async def _real_call(self, owner: AgentRun, step: Step, call: Any) -> Any:
        name, data = step.name_of(call.namespace, call.name), {}
        if name or call.name not in self._others:
            real = owner.run.boundary.real_call(
                name or call.name, call.arguments, refusal_for(call.status)
            )
            name, tool = real.name, step.tools[real.name]
            update = {"name": tool.name, "arguments": real.arguments}
            if call.namespace != namespace_of(tool):
                update["namespace"] = namespace_of(tool)
            if real.words or "namespace" in update:
                words = {**(real.words or {}), "name": call.name, "namespace": call.namespace}
                data[_WORDS] = words | ({} if name == tool.name else {"real": name})
                call = call.model_copy(update=update)
            await step.ask_guards(name, real.arguments, call.call_id)
        if name not in (TOOL_SEARCH, TOOL_CALL):
            owner.tool_choice = None
        if pending := owner.run.calls.asked.get(call.call_id):
            data[PENDING] = pending.model_dump(include={"id", "name", "arguments", "reason"})
        return _with_data(call, {**data, RECORDS: {owner.name: owner.run.record()}})


def provider_data(item: Any) -> dict[str, Any]:
    """The place in an item that is stored with the history, and that no provider is sent."""
    return (item if isinstance(item, dict) else dict(item)).get("provider_data") or {}


def _with_data(item: Any, data: dict[str, Any]) -> Any:
    return item.model_copy(update={"provider_data": {**provider_data(item), **data}})


def _as_sent(item: Any) -> Any:
    data = provider_data(item)
    if data.keys().isdisjoint((RECORDS, _WORDS)) or not isinstance(item, dict):
        return item
    theirs = {key: value for key, value in data.items() if key not in (RECORDS, PENDING, _WORDS)}
    changes: dict[str, Any] = {"provider_data": theirs or None}
    if words := data.get(_WORDS):
        name, arguments = as_sent(words.get("real", item["name"]), item["arguments"], words)
        changes |= {"name": name, "arguments": arguments, "namespace": words["namespace"]}
    return {k: v for k, v in (item | changes).items() if v is not None or k not in changes}
