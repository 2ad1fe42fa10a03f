"""A proxy for the SDK's models, which rewrites requests and replies.

One model may serve many agents, so the proxy has no run of its own. It finds the run through the
`OWNER` attribute that `PaletteAgent` sets on the `tool_call` tool in each request.
"""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from agents import Model, ModelProvider, ModelResponse, RunConfig, Usage
from agents.models._run_context import defer_model_dispatch, take_model_dispatch
from openai.types.responses import Response, ResponseCompletedEvent

from palette.hosts import TOOL_CALL, TOOL_SEARCH, Run, refusal_for
from palette.hosts.openai_agents.answers import Answers, without_repeats
from palette.hosts.openai_agents.step import StepTools, namespace_of
from palette.hosts.openai_agents.streaming import RewrittenStream
from palette.hosts.stand_in import StandIn

RECORDS, PENDING = "palette", "palette_pending"
_PALETTE_KEYS = (RECORDS, PENDING, "palette_call")  # versions 0.2 and 0.3 stored the last
OWNER = "palette_run"
"""The attribute of the `tool_call` tool that holds the request's `AgentRun`."""
_CLASS_CHECKS = ("_require_deadline", "_reject_persistent_reasoning")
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
    """One agent's `Run` within a run of the SDK, which may involve several agents."""

    agent: Any
    run: Run
    stores_records: bool
    answers: Answers
    config: RunConfig
    step: StepTools | None = None
    tool_choice: Any = None
    """The pending `tool_choice`. The SDK clears it after any call, even `tool_search`, so it is
    kept here until a real tool is called."""

    @property
    def name(self) -> str:
        return str(self.agent.name)


class BoundaryModel(StandIn):
    """A proxy for a model. It passes a request on unchanged unless a `PaletteAgent` made it."""

    async def get_response(self, *positional: Any, **named: Any) -> ModelResponse:
        exchange = _Exchange(self.original, positional, named)
        if repeats := exchange.repeats():
            return ModelResponse(repeats, Usage(), None)
        self._pass_dispatch_on()
        response: ModelResponse = await exchange.send(self.original.get_response)
        response.output = [await exchange.real_item(item) for item in response.output]
        return response

    def stream_response(self, *positional: Any, **named: Any) -> AsyncIterator[Any]:
        exchange = _Exchange(self.original, positional, named)
        if repeats := exchange.repeats():
            return _stream_of(repeats)

        def start() -> Any:
            self._pass_dispatch_on()
            return exchange.send(self.original.stream_response)

        return RewrittenStream(start, exchange)

    def _pass_dispatch_on(self) -> None:
        """The SDK counts a turn when the model reports a request. It asked the proxy for that."""
        if on_dispatch := take_model_dispatch(self):
            defer_model_dispatch(self.original, on_dispatch)


@cache
def _proxy_class(kind: type) -> type[BoundaryModel]:
    """Return a proxy class with the checks that the SDK looks up on a model's class."""
    checks = {
        name: staticmethod(getattr(kind, name)) for name in _CLASS_CHECKS if hasattr(kind, name)
    }
    return type(BoundaryModel.__name__, (BoundaryModel,), checks)


class _Provider(StandIn):
    def get_model(self, name: str | None) -> Any:
        return with_model_proxy(self.original.get_model(name))


def with_model_proxy(model: Any) -> Any:
    is_bare = not issubclass(type(model), BoundaryModel) and isinstance(model, Model)
    return _proxy_class(model.__class__)(model) if is_bare else model


def with_boundary(config: RunConfig | dict[str, Any] | None) -> RunConfig:
    """Return a run config whose model, and every model from its provider, is behind the proxy."""
    config = RunConfig(**config) if isinstance(config, dict) else config or RunConfig()
    provider: ModelProvider = _Provider(config.model_provider)  # type: ignore[assignment]
    return replace(config, model=with_model_proxy(config.model), model_provider=provider)


class _Exchange:
    """One request and its reply."""

    def __init__(self, model: Any, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
        self._positional_names = _PARAMETERS[: len(positional)]
        self._request = dict(zip(self._positional_names, positional, strict=True)) | named
        self._sdk_tools: list[Any] = self._request["tools"]
        """The SDK's own list, in which it looks up the calls of the reply."""
        owners = (getattr(tool, OWNER, None) for tool in self._request["tools"])
        self._owner: AgentRun | None = next((owner for owner in owners if owner), None)
        self._real_calls: dict[tuple[str, str, str], Any] = {}
        self._direct_names: set[str] = set()

    def repeats(self) -> list[Any]:
        """Return the repeats of paused calls. If there are any, the model is not asked."""
        owner = self._owner
        if not (owner and owner.step and (repeats := owner.answers.repeats(self._request))):
            return []
        owner.step.report(self._request["input"])
        return [_with_record(each, owner) for each in repeats]

    def send(self, method: Any) -> Any:
        request = self._request
        if self._owner and self._owner.step:
            self._rewrite_request(self._owner, self._owner.step)
        named = {key: value for key, value in request.items() if key not in self._positional_names}
        return method(*map(request.get, self._positional_names), **named)

    async def real_item(self, item: Any) -> Any:
        """Return an item of the reply as the SDK is to see it, with the run's record."""
        owner = self._owner
        if not (owner and owner.step):
            return item
        if item.type == "message":
            return _with_record(item, owner)
        if item.type != "function_call":
            if item.type.endswith("_call"):  # such as a shell's or a custom tool's
                owner.tool_choice = None
            return item
        key = item.call_id, item.name, item.arguments
        if key not in self._real_calls:  # a stream has each call twice
            self._real_calls[key] = await self._real_call(owner, owner.step, item)
        return self._real_calls[key].model_copy()  # the SDK tells equal calls apart by identity

    def unwrapped(self, call: Any) -> Any:
        """Return the real call inside a complete call of `tool_call`."""
        assert self._owner
        name, arguments = self._owner.run.session.resolve(call.name, call.arguments)
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return call.model_copy(update={"name": name, "arguments": text})

    def is_wrapped(self, item: Any) -> bool:
        return bool(self._owner) and item.type == "function_call" and item.name == TOOL_CALL

    def _rewrite_request(self, owner: AgentRun, step: StepTools) -> None:
        """Reduce the request's tools, add the instructions, and rewrite the history."""
        request, settings = self._request, self._request["model_settings"]
        owner.tool_choice = settings.tool_choice or owner.tool_choice
        tools = step.definitions(request["tools"])
        history = [] if isinstance(request["input"], str) else request["input"]
        step.report(history)
        required = [owner.tool_choice] if isinstance(owner.tool_choice, str) else []
        request["tools"] = owner.run.current_step.declare(tools, step.convert, required)
        request["model_settings"] = replace(settings, tool_choice=owner.tool_choice)
        texts = owner.run.session.instructions, request["system_instructions"]
        request["system_instructions"] = "\n\n".join(filter(None, texts)) or None
        request["input"] = _as_sent(history, step) or request["input"]
        owner.run.announce_request(partial(_parts, request))
        self._direct_names = {t.name for key, t in tools.items() if key not in step.tools}
        self._direct_names |= {handoff.tool_name for handoff in request["handoffs"]}
        if request["output_schema"]:
            self._direct_names.add("json_tool_call")  # how LiteLLM returns a structured output

    async def _real_call(self, owner: AgentRun, step: StepTools, call: Any) -> Any:
        name = step.name_of(call.namespace, call.name)
        # If the user has the SDK answer unknown names, it also words that answer.
        is_for_sdk = (
            owner.config.tool_not_found_behavior == "return_error_to_model"
            and step.is_unknown(call.name)
        )
        if name or not (is_for_sdk or call.name in self._direct_names):
            refusal = refusal_for(call.status)
            name, arguments = owner.run.current_step.real_call(
                name or call.name, call.arguments, refusal
            )
            if name not in step.tools:
                self._sdk_tools.append(step.add(name))
            tool = step.tools[name]
            update = {"name": tool.name, "arguments": arguments}
            if call.namespace != namespace_of(tool):
                update["namespace"] = namespace_of(tool)
            call = call.model_copy(update=update)
            await step.ask_guards(name, arguments, call.call_id)
        if name not in (TOOL_SEARCH, TOOL_CALL):
            owner.tool_choice = None
        return _with_record(call, owner)


def _parts(request: dict[str, Any]) -> tuple[list[Any], list[Any], list[Any]]:
    fields = ("name", "description", "params_json_schema")
    tools = [[getattr(tool, field, None) for field in fields] for tool in request["tools"]]
    history = request["input"]
    return (
        tools,
        [request["system_instructions"]],
        [history] if isinstance(history, str) else history,
    )


async def _stream_of(output: list[Any]) -> AsyncIterator[Any]:
    reply = Response.model_construct(id=None, output=output, usage=None)
    yield ResponseCompletedEvent(type="response.completed", response=reply, sequence_number=0)


def provider_data(item: Any) -> dict[str, Any]:
    """Return an item's `provider_data`, which is stored with the history but never sent."""
    return (item if isinstance(item, dict) else dict(item)).get("provider_data") or {}


def _without_palette_data(item: Any) -> Any:
    data = provider_data(item)
    if not isinstance(item, dict) or data.keys().isdisjoint(_PALETTE_KEYS):
        return item
    other_data = {key: value for key, value in data.items() if key not in _PALETTE_KEYS}
    rest = {key: value for key, value in item.items() if key != "provider_data"}
    return rest | ({"provider_data": other_data} if other_data else {})


def _with_record(item: Any, owner: AgentRun) -> Any:
    if not owner.stores_records:
        return item
    data = {**provider_data(item), RECORDS: {owner.name: owner.run.record()}}
    return item.model_copy(update={"provider_data": data})


def _as_sent(history: list[Any], step: StepTools) -> list[Any]:
    """Return the history for the model: with its original calls, and with long results cut."""
    current, names = step.run.current_step, dict[str, str]()

    def as_sent(item: Any) -> Any:
        kind = item.get("type") if isinstance(item, dict) else None
        if kind == "function_call":
            runtime_name = step.name_of(item.get("namespace"), item["name"])
            names[item["call_id"]] = real_name = runtime_name or item["name"]
            name, arguments = current.as_sent(real_name, item["arguments"])
            if name != item["name"]:
                item = {key: value for key, value in item.items() if key != "namespace"}
            return item | {"name": name, "arguments": arguments}
        if kind == "function_call_output":
            id = item["call_id"]
            return item | {"output": current.result_as_sent(names.get(id, ""), id, item["output"])}
        return item

    history = without_repeats(history, step.run.approvals.original_id)
    return [as_sent(_without_palette_data(item)) for item in history]
