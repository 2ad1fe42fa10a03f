"""Lets the graph see calls under their real names, while the model sees them as it made them.

Approval, call limits and `return_direct` all read the last `AIMessage`. So that message is stored
with the real calls, and with the model's own in its metadata, which are put back for each request.
"""

from collections.abc import Container, Sequence
from typing import Any

from langchain_core.messages import AIMessage, SystemMessage, ToolMessage

from palette.session import TOOL_CALL, Session

_AS_SENT = "palette_calls"


def with_real_calls(message: Any, session: Session, others: Container[str]) -> Any:
    """`others` are the names of the agent's other tools, which `tool_call` does not reach."""
    if not isinstance(message, AIMessage):
        return message
    calls, sent = [], {}
    for call in message.tool_calls:
        name, arguments = session.resolve(call["name"], call["args"])
        is_ours = call["name"] not in others and name not in others and name != TOOL_CALL
        if is_ours and call["id"] and (name, arguments) != (call["name"], call["args"]):
            sent[call["id"]] = {"name": call["name"], "args": call["args"]}
            call = {**call, "name": name, "args": arguments}
        calls.append(call)
    if not sent:
        return message
    metadata = {**message.response_metadata, _AS_SENT: sent}
    return message.model_copy(update={"tool_calls": calls, "response_metadata": metadata})


def as_sent(messages: Sequence[Any]) -> list[Any]:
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
