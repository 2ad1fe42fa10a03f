"""Drives the providers' classes, with replies written as each provider would send them."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from palette.manager import TOOL_SEARCH, Palette
from palette.providers import AnthropicTools, ApprovalNeeded, ChatTools, GeminiTools, ResponsesTools
from palette.testing.driver import Driver
from palette.testing.drivers.sessions import as_declared


class _Format(NamedTuple):
    tools: Callable[..., Any]
    names: Callable[[Any], list[str]]
    reply: Callable[[str, Any], Any]


class _ProviderDriver(Driver):
    _format: _Format

    def __init__(self, palette: Palette) -> None:
        super().__init__(palette)
        self._tools: dict[str, Any] = {}

    def create(
        self, agent_id: str, parent_id: str | None, tenant: str | None = None, context: Any = None
    ) -> None:
        agent = self.palette.runtime.agents.create(agent_id, parent_id or tenant, context=context)
        takes_fixed = self._format.tools in (ChatTools, GeminiTools)
        options = {"fixed": self.fixed} if takes_fixed else {}
        self._tools[agent_id] = self._format.tools(self.palette, agent, **options)

    def dispose(self, agent_id: str) -> None:
        self.palette.runtime.agents.require(agent_id).dispose()

    def instructions(self, agent_id: str) -> str:
        return str(self._tools[agent_id].instructions)

    def sees(self, agent_id: str) -> list[str]:
        return self._format.names(self._tools[agent_id].declare())

    async def call(self, agent_id: str, name: str, arguments: dict[str, Any]) -> None:
        await self.call_and_decide(agent_id, name, arguments, approve=False)

    async def call_and_decide(
        self, agent_id: str, name: str, arguments: dict[str, Any], approve: bool
    ) -> None:
        tools = self._tools[agent_id]
        reply = self._format.reply(*as_declared(self.sees(agent_id), name, arguments))
        try:
            await tools.answer(reply)
        except ApprovalNeeded as pause:
            await tools.answer(reply, approvals={call.id: approve for call in pause.pending})


class ChatDriver(_ProviderDriver):
    """Drives `ChatTools`. Set `fixed` in a subclass for a fixed list."""

    _format = _Format(
        ChatTools,
        lambda declared: [tool["function"]["name"] for tool in declared],
        lambda name, given: {
            "role": "assistant",
            "tool_calls": [{"id": "1", "function": {"name": name, "arguments": json.dumps(given)}}],
        },
    )


class AnthropicDriver(_ProviderDriver):
    """Drives `AnthropicTools`."""

    _format = _Format(
        AnthropicTools,
        lambda declared: [tool["name"] for tool in declared if not tool.get("defer_loading")],
        lambda name, given: {
            "stop_reason": "tool_use",
            "content": [{"type": "tool_use", "id": "1", "name": name, "input": given}],
        },
    )


class ResponsesDriver(_ProviderDriver):
    """Drives `ResponsesTools`."""

    fixed = True
    _format = _Format(
        ResponsesTools,
        lambda declared: [tool.get("name", TOOL_SEARCH) for tool in declared],
        lambda name, given: {
            "output": [
                {"type": "tool_search_call", "call_id": "1", "arguments": given}
                if name == TOOL_SEARCH
                else {
                    "type": "function_call",
                    "call_id": "1",
                    "name": name,
                    "arguments": json.dumps(given),
                }
            ]
        },
    )


class GeminiDriver(_ProviderDriver):
    """Drives `GeminiTools`. Set `fixed` in a subclass for a fixed list."""

    _format = _Format(
        GeminiTools,
        lambda declared: [
            each["name"] for tool in declared for each in tool["function_declarations"]
        ],
        lambda name, given: {
            "candidates": [
                {
                    "finishReason": "STOP",
                    "content": {
                        "role": "model",
                        "parts": [{"functionCall": {"name": name, "args": given}}],
                    },
                }
            ]
        },
    )
