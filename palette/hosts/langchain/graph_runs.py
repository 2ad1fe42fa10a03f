"""Tracks which LangGraph run is in progress, how it was resumed, and when it ends.

Middleware is notified only when a run ends normally. A callback handler is also notified of errors
and cancellation, so importing this module adds one to every LangChain run in the process.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import ensure_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.types import Command


class _Tracker(BaseCallbackHandler):
    run_inline = True
    ignore_llm = ignore_chat_model = ignore_retriever = True

    def __init__(self) -> None:
        self.graph_of: dict[UUID | None, UUID] = {}
        """Maps the run id of a node, or of anything inside a node, to its graph's run id."""
        self.open: Counter[UUID] = Counter()
        """How many runs have each id. A host may choose a graph run's id, and repeat it."""
        self.end_callbacks: dict[UUID, list[Callable[[], object]]] = {}
        self.answers: dict[UUID, object] = {}
        """The `resume` of each run that was started with a `Command`."""

    def on_chain_start(
        self,
        serialized: Any,
        inputs: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: Sequence[str] | None = None,
        **__: Any,
    ) -> None:
        self.open[run_id] += 1
        is_node = any(tag.startswith("graph:step:") for tag in tags or ())
        graph = parent_run_id if is_node else self.graph_of.get(parent_run_id)
        if graph:
            self.graph_of[run_id] = graph
        if isinstance(inputs, Command):
            self.answers[run_id] = inputs.resume

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self.open[run_id] -= 1
        if self.open[run_id] > 0:
            return
        del self.open[run_id]
        self.graph_of.pop(run_id, None)
        self.answers.pop(run_id, None)
        for callback in self.end_callbacks.pop(run_id, ()):
            callback()

    on_chain_error = on_chain_end


_tracker = _Tracker()
register_configure_hook(ContextVar("palette_tracker", default=_tracker), inheritable=True)


def current_graph_run() -> UUID:
    callbacks = ensure_config().get("callbacks")
    node = callbacks.parent_run_id if isinstance(callbacks, BaseCallbackManager) else None
    if node not in _tracker.graph_of:
        raise RuntimeError("PaletteMiddleware works only in a run of an agent from create_agent().")
    return _tracker.graph_of[node]


def is_new_answer(answer: object) -> bool:
    """Tell whether a run in progress has brought this very answer. A checkpoint's is a copy."""
    return any(answer is each for each in _tracker.answers.copy().values())


def at_end(run_id: UUID, callback: Callable[[], object]) -> None:
    _tracker.end_callbacks.setdefault(run_id, []).append(callback)
