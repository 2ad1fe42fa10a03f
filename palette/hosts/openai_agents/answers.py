"""Carries approvals between the SDK and one agent's run.

The SDK pauses a call only before it starts, and answers a refused call itself. So a request that a
handler passes up is asked through a repeat of the call, and refusals are read from the context.
"""

import json
from collections.abc import Callable
from typing import Any

from agents import RunContextWrapper, ToolApprovalItem
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from palette.hosts import Run

STANDING_APPROVAL_NOTE = "No earlier or standing approval answers that question."
_ABANDONED = (
    "The user has forbidden this tool. Any work that it had begun is unfinished, and part of it "
    "may have taken effect."
)


class Answers:
    """The SDK's decisions on the requests of one run.

    Args:
        run: The run.
        interruptions: The calls at which the SDK's run was paused, if it resumes.
    """

    def __init__(self, run: Run, interruptions: list[ToolApprovalItem]) -> None:
        self._approvals = run.approvals
        self._shown = {
            each.call_id: each
            for each in interruptions
            if each.call_id and run.approvals.waiting(each.call_id)
        }
        """The calls that the user has seen, until their answers are taken."""
        self._repeats: set[str] = set()

    def take_approval(self, context: ToolContext[Any]) -> None:
        """Pass the SDK's approval of a call to the runtime, if the user answered this request."""
        id, name = context.tool_call_id, context.qualified_tool_name
        # "Always approve" covers every call id, so it would also answer approval requests that
        # nobody has seen. Detect it by asking about an id that no call has.
        has_standing_approval = context.is_tool_approved(name, f"any call but {id}")
        is_answer = self._shown.pop(id, None) is not None or not has_standing_approval
        is_repeat = id in self._repeats
        if is_answer and context.is_tool_approved(name, id):
            self._approvals.answer(id, True)
        elif is_repeat:  # the SDK will never ask, so waiting on would repeat it for ever
            self._approvals.answer(id, STANDING_APPROVAL_NOTE)

    async def take_refusals(self, context: RunContextWrapper[Any]) -> None:
        """Pass the SDK's rejections to the runtime."""
        for id, item in [*self._shown.items()]:
            name = item.qualified_name or ""
            if context.get_approval_status(name, id, existing_pending=item) is False:
                del self._shown[id]
                reason = context.get_rejection_message(name, id, existing_pending=item)
                if used := await self._approvals.refuse(id, reason):
                    context.reject_tool(item, rejection_message=used.text)
                is_standing = context.is_tool_approved(name, f"any call but {id}") is False
                if is_standing and self._approvals.paused(id):  # the SDK would reject each repeat
                    self._approvals.close(id)
                    context.reject_tool(item, always_reject=True, rejection_message=_ABANDONED)

    def repeats(self, request: dict[str, Any]) -> list[ResponseFunctionToolCall]:
        """Return the calls with which to answer a request in the model's place, if any."""
        repeats, history = self._approvals.repeats(), request["input"]
        # A server that keeps the history would never get the results of this request.
        is_on_server = request.get("previous_response_id") or request.get("conversation_id")
        if repeats and (is_on_server or not _ends_with_output(history)):
            for each in repeats:
                self._approvals.close(each.id)
            return []
        self._repeats |= {each.id for each in repeats}
        return [
            ResponseFunctionToolCall(
                type="function_call", call_id=id, name=name, arguments=json.dumps(arguments)
            )
            for id, name, arguments in repeats
        ]


def without_repeats(history: list[Any], original_id: Callable[[str], str]) -> list[Any]:
    """Drop the repeats of paused calls, and give each of those calls its last repeat's output."""
    kept: list[Any] = []
    position_of_output: dict[str, int] = {}
    for item in history:
        id = (isinstance(item, dict) and item.get("call_id")) or ""
        if original_id(id) == id:
            if _ends_with_output([item]):
                position_of_output[id] = len(kept)
            kept.append(item)
        elif "output" in item and (at := position_of_output.get(original_id(id))) is not None:
            kept[at] = kept[at] | {"output": item["output"]}
    return kept


def _ends_with_output(history: Any) -> bool:
    last = history[-1] if history else None
    return isinstance(last, dict) and str(last.get("type")).endswith("_call_output")
