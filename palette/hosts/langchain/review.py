"""Asks a person about one call, through the interrupts of LangGraph.

A resumed node runs again from its start, and gets its earlier answers in the order of its
interrupts. It stores nothing when it pauses, except the results of tasks, which are replayed in
order too. So the task `_palette_approval` serves as the node's log: it has an entry for each
interrupt, with the guards' request or with the state of a paused handler.
"""

import asyncio
from typing import Any
from uuid import uuid4

from langchain_core.runnables import ensure_config
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD
from langgraph.func import task
from langgraph.types import interrupt

from palette import Pending
from palette.hosts import Run

Json = dict[str, Any]

_MALFORMED = 'the answer was not of the form {"decisions": [{"type": "approve"}]}.'


class Review:
    """The approvals of one call, in one execution of its node."""

    def __init__(self, run: Run, id: str) -> None:
        self._approvals, self._id = run.approvals, id
        self._replayed: list[Json] = []
        """The guards' requests that `resume` has read, and that they are about to repeat."""

    async def resume(self) -> None:
        """Restore a handler that has paused, which would otherwise start from its beginning."""
        end, latest = {"end": uuid4().hex}, None
        while (entry := await _logged(end)) != end:
            if "paused" in entry:
                latest, self._replayed = entry, []
            elif "end" not in entry:
                self._replayed.append(entry)
        if latest:
            # Skip the answers that have been used, among them those to a guard's own interrupts.
            for _ in range(latest["answers_before"]):
                interrupt(None)
            self._approvals.restore(self._id, latest["paused"])
            self._ask_about_sub_agents()

    async def ask(self, pending: Pending) -> Json | None:
        """Interrupt, and record the answers. Return the arguments if a reviewer edited them."""
        if paused := self._approvals.paused(self._id):
            await _logged({"paused": paused, "answers_before": _answers_so_far()})
            self._ask_about_sub_agents()
            return None
        first = self._replayed.pop(0) if self._replayed else await _logged(pending.model_dump())
        self._approvals.show(self._id, shown := Pending(**first))
        [decision] = _decisions([shown], ["approve", "edit", "reject"])
        match decision:
            case {"type": "edit", "edited_action": {"name": shown.name, "args": dict(edited)}}:
                self._approvals.edit(self._id, edited)
                self._approvals.answer(self._id, True)
                return edited
        self._approvals.answer(self._id, _answer(decision))
        return None

    def _ask_about_sub_agents(self) -> None:
        for decision in _decisions(self._approvals.waiting(self._id), ["approve", "reject"]):
            self._approvals.answer(self._id, _answer(decision))


@task
def _palette_approval(entry: Json) -> Json:
    return entry


async def _logged(entry: Json) -> Json:
    """Return the log's next entry. That is `entry`, unless an earlier execution has written one."""
    stored: Any = _palette_approval(entry)
    return dict(await stored if asyncio.isfuture(stored) else stored.result())


def _answers_so_far() -> int:
    return len(ensure_config()["configurable"][CONFIG_KEY_SCRATCHPAD].resume)


def _decisions(requests: list[Pending], allowed: list[str]) -> list[Any]:
    """Interrupt as `HumanInTheLoopMiddleware` does, so that one review screen serves both."""
    actions = [{"name": r.name, "args": r.arguments, "description": r.reason} for r in requests]
    reviews = [{"action_name": each.name, "allowed_decisions": allowed} for each in requests]
    match interrupt({"action_requests": actions, "review_configs": reviews}):
        case {"decisions": [*decisions]} if len(decisions) == len(requests):
            return decisions
    return [None] * len(requests)


def _answer(decision: Any) -> bool | str:
    match decision:
        case {"type": "approve"}:
            return True
        case {"type": "reject"}:
            return str(decision.get("message") or "")
        case {"type": "edit"}:
            return "the reviewer's edit names another tool, or a sub-agent's call."
    return _MALFORMED
