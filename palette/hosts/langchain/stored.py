"""Reads the request of a node that release 0.4 or earlier has paused.

Releases 0.3 and 0.4 stored each request as the result of a task. Release 0.2 stored none, so the
guards are asked for it again.
"""

import asyncio
from itertools import count
from typing import Any

from langgraph.func import task
from langgraph.types import interrupt

from palette.hosts import Run
from palette.hosts.langchain.notes import Note, scratchpad


async def skip_to_earlier_request(run: Run, call: Any) -> Note | None:
    """Return the latest such request as a note. The next `interrupt()` gets its answer."""
    node = scratchpad()
    answers = [*node.resume, node.get_null_resume(False)]
    if not any(isinstance(each, dict) and "decisions" in each for each in answers):
        return None
    requests = await _stored_requests(node)
    is_from_0_2 = not (requests or run.approvals.stores_requests)
    if is_from_0_2 and (pending := await run.pending(call["name"], call["args"], call["id"])):
        requests = [pending.model_dump()]
    for _ in requests[1:]:
        interrupt(None)
    return {"call": {"request": {"pending": requests[-1]}}} if requests else None


@task
def _palette_approval() -> None:
    """LangGraph finds a task's stored result by its name and its number within the node."""


async def _stored_requests(node: Any) -> list[Any]:
    requests, numbers = list[Any](), node.call_counter
    # The tool's own tasks must keep their numbers, or they would run again.
    object.__setattr__(node, "call_counter", count().__next__)
    try:
        while True:
            future: Any = _palette_approval()
            request = await future if asyncio.isfuture(future) else future.result()
            if request is None:
                return requests
            requests.append(request)
    finally:
        object.__setattr__(node, "call_counter", numbers)
