"""OpenAI-compatible chat completions, as DeepSeek, vLLM and Ollama also speak them."""

from collections.abc import Mapping
from typing import Any

from palette.manager import Palette
from palette.providers.conversation import Approvals, Call, Conversation
from palette.providers.replies import Json, as_sent, field, is_json, text_of
from palette.runtime import Agent, ToolResult, ToolSchema
from palette.session import Fixed, Growing, ParsedRequest, only_text, refusal_for


class ChatTools:
    """One conversation in the chat completions format. An unlock adds to the end of its list.

    Args:
        palette: The palette.
        agent: A living agent, or its id.
        fixed: Never change the list, and reach what a search finds through `tool_call`.
        state: What `state()` returned, to go on with a conversation.
        resume: In place of `state`, the arguments of the conversation's last request.
    """

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        *,
        fixed: bool = False,
        state: Mapping[str, Any] | None = None,
        resume: Mapping[str, Any] | None = None,
    ) -> None:
        listing = Fixed(("openai",)) if fixed else Growing(("openai",))
        self._conversation = Conversation(palette, agent, listing, state, resume, _parse)

    @property
    def instructions(self) -> str:
        """For the system prompt. It never changes."""
        return self._conversation.session.instructions

    def declare(self) -> list[Json]:
        """Return the `tools` of the next request."""
        schemas = self._conversation.session.schemas()
        return [{"type": "function", "function": vars(schema)} for schema in schemas]

    async def answer(self, reply: Any, approvals: Approvals | None = None) -> list[Json]:
        """Run the calls in a completion.

        Args:
            reply: The completion or its message, as the SDK's object or as a dict.
            approvals: From the id of each pending call to True, or to the reason for a no.

        Returns:
            The messages to append: the assistant's, and then one for each call.

        Raises:
            ApprovalNeeded: Some calls wait for approval.
        """
        choices = field(reply, "choices")
        message = field(choices[0], "message") if choices else reply
        if field(message, "role") != "assistant":
            raise ValueError("answer() takes a chat completion, or the assistant's message in it.")
        calls, turn = _calls(message), as_sent(message)
        finish = field(choices[0], "finish_reason") if choices else None
        finish = "refusal" if turn.get("refusal") else finish
        for at, (call, sent) in enumerate(zip(calls, turn.get("tool_calls") or (), strict=True)):
            calls[at] = call._replace(refusal=refusal_for(finish, is_last=at == len(calls) - 1))
            # Some servers parse the arguments in a history, and reject half of them.
            if calls[at].refusal and sent.get("function") and not is_json(call.arguments):
                sent["function"]["arguments"] = "{}"
        if turn.get("tool_calls") == []:
            del turn["tool_calls"]  # OpenAI rejects an empty list
        if not calls and turn.get("content") is None:
            turn["content"] = turn.get("refusal") or ""  # only a turn with calls may have none

        def render(at: int, result: ToolResult) -> list[Json]:
            return [{"role": "tool", "tool_call_id": calls[at].id, "content": only_text(result)}]

        return [turn, *await self._conversation.run(calls, render, approvals)]

    def state(self) -> Json:
        """Return a small JSON dict to store, and to pass as `state=` later. See `Session.state`."""
        return self._conversation.state()


def _calls(message: Any) -> list[Call]:
    return [*map(_call, field(message, "tool_calls") or ())]


def _call(call: Any) -> Call:
    function = field(call, "function")
    return Call(field(call, "id"), field(function, "name") or "", field(function, "arguments"))


def _parse(request: Mapping[str, Any]) -> ParsedRequest:
    messages = request.get("messages", ())
    listed = [ToolSchema(**{"description": "", **tool["function"]}) for tool in request["tools"]]
    texts = [(message, text_of(field(message, "content"))) for message in messages]
    results = {field(m, "tool_call_id"): text for m, text in texts if field(m, "role") == "tool"}
    calls = [call for message in messages for call in _calls(message)]
    return ParsedRequest(
        system="\n".join(text for m, text in texts if field(m, "role") in ("system", "developer")),
        listed=listed,
        loaded=[schema.name for schema in listed],
        calls=[(call.name, call.arguments, results.get(call.id, "")) for call in calls],
    )
