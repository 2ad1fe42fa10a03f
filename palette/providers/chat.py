"""The OpenAI chat completions format, which DeepSeek, vLLM and Ollama also use."""

from collections.abc import Iterable, Mapping
from typing import Any

from palette.manager import Palette
from palette.providers.replies import Json, as_sent, field, resendable, set_ids, text_of
from palette.providers.requests import ParsedRequest, state_of
from palette.runtime import Agent, ToolResult
from palette.session import (
    CUT_OFF,
    TOOL_CALL,
    Adaptation,
    Approvals,
    Call,
    conversation_of,
    distinct_ids,
    listing_for,
    only_text,
    refusal_for,
    session_with,
)

_SYSTEM_ROLES = ("system", "developer")


class ChatTools:
    """One conversation in the chat completions format. An unlock adds to the end of its list.

    Args:
        palette: The palette.
        agent: A living agent, or its id.
        fixed: Never change the tool list. The model calls found tools through `tool_call`.
        small_model: For a model that cannot drive a search. See `Session`, and `declare`.
        state: The dict that `state()` returned, to resume a conversation.
    """

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        *,
        fixed: bool = False,
        small_model: bool = False,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        listing = listing_for(fixed, small_model, ("openai",))
        self._runtime = palette.runtime
        self._session = session_with(listing, palette, agent, state)

    @property
    def instructions(self) -> str:
        """Text for the system prompt. It never changes."""
        return self._session.instructions

    def declare(self, messages: Iterable[Any] = ()) -> list[Json]:
        """Return the `tools` of the next request.

        Args:
            messages: The history. With `small_model`, the user's latest message is searched first.
        """
        messages, conversation = [*messages], conversation_of(self._session)
        latest = next((m for m in reversed(messages) if field(m, "role") == "user"), None)
        schemas = conversation.schemas(text_of(field(latest, "content")))
        history = [each for each in messages if field(each, "role") not in _SYSTEM_ROLES]
        conversation.announce_request(schemas, history)
        return [{"type": "function", "function": vars(schema)} for schema in schemas]

    async def answer(self, reply: Any, approvals: Approvals | None = None) -> list[Json]:
        """Run the calls in a completion.

        Args:
            reply: The completion or its message, as the SDK's object or as a dict.
            approvals: Maps the id of each pending call to True, or to the reason for refusing it.

        Returns:
            The messages to append: the assistant's, and then one for each call.

        Raises:
            ApprovalNeeded: Some calls need approval.
        """
        choices = field(reply, "choices")
        message = field(choices[0], "message") if choices else reply
        if field(message, "role") != "assistant":
            raise ValueError("answer() takes a chat completion, or the assistant's message in it.")
        calls, turn = _calls(message), as_sent(message)
        finish = field(choices[0], "finish_reason") if choices else None
        finish = "refusal" if turn.get("refusal") else finish
        sent_calls, ids = turn.get("tool_calls") or [], distinct_ids(calls)
        for at, (call, sent) in enumerate(zip(calls, sent_calls, strict=True)):
            refusal = refusal_for(finish, is_last=at == len(calls) - 1)
            if not finish and self._lacks_arguments(call):
                refusal = CUT_OFF
            calls[at] = call._replace(refusal=refusal)
            if sent.setdefault("type", "function") == "function":
                repaired = {"name": call.name or "unnamed", "arguments": resendable(call.arguments)}
                sent["function"] = {**(sent.get("function") or {}), **repaired}
        if turn.get("tool_calls") == []:
            del turn["tool_calls"]  # OpenAI rejects an empty list
        if not calls and turn.get("content") is None:
            turn["content"] = turn.get("refusal") or ""  # only a turn with calls may have none
        results = await self._session.answer(calls, approvals, _result)
        set_ids(sent_calls, "id", ids)
        set_ids(results, "tool_call_id", ids)
        return [turn, *results]

    def state(self) -> Json:
        """Return a JSON dict to store, and to pass as `state=` later. See `Session.state`."""
        return self._session.state()

    @staticmethod
    def state_from_request(request: Mapping[str, Any]) -> Json:
        """Return the `state` of a conversation, given the arguments of its last request.

        Raises:
            ValueError: The request is not in this format.
        """
        return state_of(request, _parse)

    def _lacks_arguments(self, call: Call) -> bool:
        """Tell whether a call has no arguments although its tool takes some.

        The model may then have run out of tokens just after the name. The schema must be checked,
        because some servers send no arguments at all for a tool that takes none.
        """
        if call.arguments is not None and str(call.arguments).strip():
            return False
        tool = self._runtime.get(self._session.real_name(call.name, {}), self._session.agent)
        schema = Adaptation(tool).parameters if tool else {}
        keywords = ("properties", "patternProperties", "additionalProperties")
        return tool is None or any(map(schema.get, keywords))


def _result(call: Call, result: ToolResult) -> list[Json]:
    return [{"role": "tool", "tool_call_id": call.id, "content": only_text(result)}]


def _calls(message: Any) -> list[Call]:
    return [*map(_call, field(message, "tool_calls") or ())]


def _call(call: Any) -> Call:
    function = field(call, "function")
    return Call(field(call, "id"), field(function, "name") or "", field(function, "arguments"))


def _parse(request: Mapping[str, Any]) -> ParsedRequest:
    messages = request.get("messages", ())
    texts = {field(m, "tool_call_id"): text_of(field(m, "content")) for m in messages}
    listed = [tool["function"]["name"] for tool in request["tools"]]
    return ParsedRequest(
        listed=listed,
        grows=TOOL_CALL not in listed,
        delivered=[],
        results=[(call, texts.get(call.id, "")) for m in messages for call in _calls(m)],
    )
