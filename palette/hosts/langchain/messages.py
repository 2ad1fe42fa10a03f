"""Lets the graph see calls under their real names, while the model sees them as it made them.

Approval, call limits and `return_direct` all read the last `AIMessage`. So that message is stored
with the real calls, and with the model's own in its metadata, which are put back for each request.
"""

from collections.abc import Container, Sequence
from typing import Any

from langchain_core.messages import AIMessage, SystemMessage, ToolMessage

from palette.hosts import Run
from palette.runtime import ToolResult
from palette.session import TOOL_CALL, refusal_for

_AS_SENT = "palette_calls"
_DROPPED = "palette_dropped"


def with_real_calls(message: Any, run: Run, others: Container[str], dropped: list[str]) -> Any:
    """Return the model's message with the real calls in place of `tool_call` and respelt names.

    `others` names the agent's other tools, and `dropped` those of ours that a filter left out.
    """
    if not isinstance(message, AIMessage):
        return message
    calls, sent = [], {}
    for call in message.tool_calls:
        name, arguments = run.session.resolve(call["name"], call["args"])
        is_ours = call["name"] not in others and name not in others and name != TOOL_CALL
        is_changed = (name, arguments) != (call["name"], call["args"])
        if is_ours and is_changed and call["id"] and run.knows(name):
            sent[call["id"]] = {"name": call["name"], "args": call["args"]}
            call = {**call, "name": name, "args": arguments}
        calls.append(call)
    ours = {key: value for key, value in ((_AS_SENT, sent), (_DROPPED, dropped)) if calls and value}
    metadata = {**message.response_metadata, **ours}
    return message.model_copy(update={"tool_calls": calls, "response_metadata": metadata})


def dropped_at_last_step(messages: Sequence[Any]) -> list[str]:
    """Return the tools that a filter left out of the last request, for a run that is resumed."""
    last = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    return last.response_metadata.get(_DROPPED, []) if last else []


def refusal_of_reply(messages: Sequence[Any], id: str) -> ToolResult | None:
    """Return the result for a call of the last reply, if that was cut off or refused."""
    last = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    if last is None:
        return None
    reasons = map(
        last.response_metadata.get, ("finish_reason", "stop_reason", "stopReason", "status")
    )
    is_last = [call["id"] for call in last.tool_calls[-1:]] == [id] and not last.invalid_tool_calls
    return refusal_for(next(filter(None, reasons), None), is_last)


def as_sent(messages: Sequence[Any]) -> list[Any]:
    """Undo `with_real_calls` in a history, for the next request."""
    restored: list[Any] = []
    sent: dict[str | None, Any] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            if sent := message.response_metadata.get(_AS_SENT, {}):
                calls = [{**call, **sent.get(call["id"], {})} for call in message.tool_calls]
                message = message.model_copy(update={"tool_calls": calls})
        elif isinstance(message, ToolMessage) and message.tool_call_id in sent:
            message = message.model_copy(update={"name": sent[message.tool_call_id]["name"]})
        restored.append(message)
    return restored


def with_instructions(system: SystemMessage | None, instructions: str) -> SystemMessage | None:
    if not instructions:
        return system
    system = system or SystemMessage("")
    if isinstance(system.content, str):
        content: Any = "\n\n".join(filter(None, [system.content, instructions]))
    else:
        content = [*system.content, {"type": "text", "text": instructions}]
    return system.model_copy(update={"content": content})
