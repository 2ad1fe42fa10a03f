"""Rewrites the calls in LangChain's messages, which hold each call in up to three places."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, SystemMessage, ToolMessage

from palette.hosts import TOOL_CALL, Step


def with_calls(message: AIMessage, calls: Sequence[Any]) -> AIMessage:
    """Return the message with these calls in place of its own, also in the provider's blocks."""
    if [*calls] == message.tool_calls:
        return message
    changes: dict[str, Any] = {"tool_calls": [*calls]}
    if isinstance(message.content, list):
        unmatched = [*calls]
        changes["content"] = [_block(each, unmatched) for each in message.content]
    extras = changes["additional_kwargs"] = message.additional_kwargs.copy()
    if isinstance(extras.get("tool_calls"), list):  # OpenAI's chat format
        unmatched = [*calls]
        extras["tool_calls"] = [_chat_call(each, unmatched) for each in extras["tool_calls"]]
    if extras.get("function_call") and calls:  # Gemini repeats its last call here
        extras["function_call"] = _as_function(calls[-1])
    if hasattr(message, "tool_call_chunks"):
        changes["tool_call_chunks"] = as_chunks(calls)
    return message.model_copy(update=changes)


def as_chunks(calls: Sequence[Any]) -> list[Any]:
    return [
        {**call, "args": json.dumps(call["args"]), "index": index, "type": "tool_call_chunk"}
        for index, call in enumerate(calls)
    ]


def history_as_sent(messages: Sequence[Any], step: Step, arguments_as_text: bool) -> list[Any]:
    """Return the history for the model: with its original calls, and with long results cut."""
    sent_names: dict[tuple[str | None, str | None], str] = {}
    # By a result's id and name. Ids may repeat, and `answer` names some results `tool_call`.

    def call_as_sent(call: Any) -> Any:
        name, arguments = step.as_sent(call["name"], call["args"])
        sent_names[call["id"], call["name"]] = sent_names[call["id"], TOOL_CALL] = name
        if name == TOOL_CALL and arguments_as_text and "arguments" in arguments:
            arguments = {**arguments, "arguments": json.dumps(arguments["arguments"])}
        return {**call, "name": name, "args": arguments}

    def as_sent(message: Any) -> Any:
        if isinstance(message, AIMessage):
            sent_names.clear()
            return with_calls(message, [*map(call_as_sent, message.tool_calls)])
        if not isinstance(message, ToolMessage):
            return message
        id = message.tool_call_id
        content = step.result_as_sent(message.name or "", id, message.content)
        return message.model_copy(
            update={"name": sent_names.get((id, message.name), message.name), "content": content}
        )

    return [*map(as_sent, messages)]


def with_instructions(messages: list[Any], instructions: str, cache_mark: Any) -> list[Any]:
    """Start the system prompt with `instructions`. If they are all of it, they get `cache_mark`."""
    if not instructions:
        return messages
    block = {"type": "text", "text": instructions}
    if not (messages and isinstance(messages[0], SystemMessage)):
        marked: Any = [block | {"cache_control": cache_mark}]
        return [SystemMessage(marked if cache_mark else instructions), *messages]
    system, *rest = messages
    if isinstance(system.content, str):
        content: Any = "\n\n".join(filter(None, [instructions, system.content]))
    else:
        content = [block, *system.content]
    return [system.model_copy(update={"content": content}), *rest]


def _take(calls: list[Any], id: object) -> Any:
    """Remove and return the first call with this id, as ids may repeat."""
    call = next((each for each in calls if each["id"] == id), None)
    if call:
        calls.remove(call)
    return call


def _block(block: Any, unmatched: list[Any]) -> Any:
    is_call = isinstance(block, dict) and block.get("type") in (
        "tool_call",
        "tool_use",
        "function_call",
    )
    call = _take(unmatched, block.get("call_id") or block.get("id")) if is_call else None
    if call is None:
        return block
    values = {"input": call["args"], "args": call["args"], **_as_function(call)}
    values["partial_json"] = values["arguments"]
    return {key: values.get(key, old) for key, old in block.items()}


def _chat_call(sent: Any, unmatched: list[Any]) -> Any:
    call = _take(unmatched, sent.get("id"))
    return {**sent, "function": _as_function(call)} if call else sent


def _as_function(call: Any) -> dict[str, str]:
    return {"name": call["name"], "arguments": json.dumps(call["args"], ensure_ascii=False)}
