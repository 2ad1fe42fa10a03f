"""Asks a person about one call, through the interrupts of LangGraph.

Each interrupt follows a note with the call's entry in the ledger. A resumed node restores its
latest note, and takes only the answer to that. So an answer that could not be used, as when the
question had changed, is never replayed in place of a later one.
"""

import json
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import ToolMessage
from langgraph.types import Command, interrupt

from palette import Pending
from palette.hosts import Run
from palette.hosts.langchain.notes import Note, drop_old_answer, skip_to_latest_note, write_note
from palette.hosts.langchain.stored import skip_to_earlier_request

_MALFORMED = 'the answer was not of the form {"decisions": [{"type": "approve"}]}.'

_edits: WeakKeyDictionary[Run, dict[str, dict[str, Any] | None]] = WeakKeyDictionary()
"""The `edited` of each resumed call, by its id. A retry gets the edit again, but not the answer."""


class Review:
    """The approvals of one call, in one execution of its node.

    Attributes:
        edited: The arguments that a reviewer has given the call, if any.
    """

    def __init__(self, run: Run, call: Any) -> None:
        self._run, self._approvals = run, run.approvals
        self._call, self._id = call, call["id"]
        self._note: Note | None = None
        self._answered: Any = None
        self.edited: dict[str, Any] | None = None

    async def resume(self) -> None:
        """If the node has paused for this call, record the answers to its latest requests."""
        if self._run.has_declared:
            return
        edits = _edits.setdefault(self._run, {})
        if self._id in edits:
            self.edited = edits[self._id]
            return
        edits[self._id] = None
        self._note = skip_to_latest_note() or await skip_to_earlier_request(self._run, self._call)
        if self._note:
            self.edited = self._note.get("edited")
            self._approvals.restore(self._id, self._note["call"])
            self._approvals.check_honoured()  # LangGraph keeps an answer once it has been read
            drop_old_answer()
            self._take_answers()
            self._answered = self._approvals.stored(self._id).get("request")
            edits[self._id] = self.edited

    def ask(self) -> None:
        """Interrupt the node with the call's unanswered requests."""
        write_note(self._as_note())
        self._take_answers()

    def suspend(self) -> None:
        """Keep the call's approval through an interrupt of the tool's or a guard's own."""
        if not self._note:
            return
        self._note.update(self._as_note())
        if self._approvals.waiting(self._id):
            # A guard's interrupt makes a request that nobody sees. The stored answer is not for it.
            self._note["call"]["request"] = self._answered

    def _as_note(self) -> Note:
        return {"call": self._approvals.stored(self._id), "edited": self.edited}

    def _take_answers(self) -> None:
        requests, can_edit = self._approvals.waiting(self._id), not self._approvals.paused(self._id)
        allowed = ["approve", "edit", "reject"] if can_edit else ["approve", "reject"]
        for request, decision in zip(requests, _decisions(requests, allowed), strict=True):
            if can_edit and (edited := _edited_arguments(decision, request)) is not None:
                self.edited = edited
                self._approvals.edit(self._id, edited)
                self._approvals.answer(self._id, True)
            else:
                self._approvals.answer(self._id, _answer(decision))


def with_edit_notice(answered: Any, call: Any) -> Any:
    """Name an edited call's arguments in its result, because the history keeps the model's own."""
    match answered:
        case ToolMessage(content=content) if answered.tool_call_id == call["id"]:
            arguments = json.dumps(call["args"], default=str)
            notice = f"A reviewer changed the arguments of this call to {arguments}.\n"
            block = {"type": "text", "text": notice}
            content = notice + content if isinstance(content, str) else [block, *content]
            return answered.model_copy(update={"content": content})
        case Command(update=dict(update)) if isinstance(update.get("messages"), list):
            messages = [with_edit_notice(each, call) for each in update["messages"]]
            return replace(answered, update=update | {"messages": messages})
    return answered


def _decisions(requests: list[Pending], allowed: list[str]) -> list[Any]:
    """Interrupt as `HumanInTheLoopMiddleware` does, so that one review screen serves both."""
    actions = [{"name": r.name, "args": r.arguments, "description": r.reason} for r in requests]
    reviews = [{"action_name": each.name, "allowed_decisions": allowed} for each in requests]
    match interrupt({"action_requests": actions, "review_configs": reviews}):
        case {"decisions": [*decisions]} if len(decisions) == len(requests):
            return decisions
    return [None] * len(requests)


def _edited_arguments(decision: Any, request: Pending) -> dict[str, Any] | None:
    match decision:
        case {"type": "edit", "edited_action": {"name": request.name, "args": dict(edited)}}:
            return edited
    return None


def _answer(decision: Any) -> bool | str:
    match decision:
        case {"type": "approve"}:
            return True
        case {"type": "reject"}:
            return str(decision.get("message") or "")
        case {"type": "edit"}:
            return "the reviewer's edit names another tool, or a sub-agent's call."
    return _MALFORMED
