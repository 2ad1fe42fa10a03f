"""Makes LangGraph's stream of messages show the real calls, in place of `tool_call`.

LangGraph streams what the model's callbacks report, before the adapter can rewrite the reply. So
its callback handler is replaced by a proxy, which buffers a call of `tool_call` until the reply is
complete, and then streams the real call.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langgraph.pregel._messages import StreamMessagesHandler

from palette.hosts import TOOL_CALL, Run
from palette.hosts.langchain.messages import as_chunks, with_calls
from palette.hosts.stand_in import StandIn


@contextmanager
def showing_real_calls(run: Run) -> Iterator[None]:
    """Put the proxy handler in the config that the request to the model inherits."""
    config = ensure_config()
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        config["callbacks"] = callbacks = callbacks.copy()
        stand_ins: Any = {id(h): _Handler(h, run) for h in callbacks.handlers if _streams(h)}
        callbacks.handlers = [stand_ins.get(id(each), each) for each in callbacks.handlers]
        inheritable = callbacks.inheritable_handlers
        callbacks.inheritable_handlers = [stand_ins.get(id(each), each) for each in inheritable]
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _streams(handler: object) -> bool:
    return type(handler) is StreamMessagesHandler


class _Handler(StandIn):
    def __init__(self, handler: Any, run: Run) -> None:
        super().__init__(handler)
        self._run = run
        self._is_buffering = False
        self._streamed_calls = 0

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **details: Any) -> Any:
        message = getattr(chunk, "message", None)
        pieces = getattr(message, "tool_call_chunks", ())
        # After the first `tool_call`, buffer all the later calls too, so that they keep their
        # order.
        self._is_buffering |= any(piece["name"] == TOOL_CALL for piece in pieces)
        if message and pieces and self._is_buffering:
            text = AIMessageChunk(
                content=message.text, id=message.id, usage_metadata=message.usage_metadata
            )
            chunk = ChatGenerationChunk(message=text)
        else:
            self._streamed_calls += sum(bool(piece["name"]) for piece in pieces)
        return self.original.on_llm_new_token(token, chunk=chunk, **details)

    def on_llm_end(self, response: Any, **details: Any) -> Any:
        generation = response.generations[0][0]
        reply = generation.message
        calls = [*map(self._unwrapped, reply.tool_calls)]
        if self._is_buffering:
            buffered = as_chunks(calls)[self._streamed_calls :]
            message = AIMessageChunk(
                content="", id=reply.id, tool_call_chunks=buffered, chunk_position="last"
            )
            self.original.on_llm_new_token(
                "", chunk=ChatGenerationChunk(message=message), **details
            )
        real = generation.model_copy(update={"message": with_calls(reply, calls)})
        return self.original.on_llm_end(
            response.model_copy(update={"generations": [[real]]}), **details
        )

    def _unwrapped(self, call: Any) -> Any:
        if call["name"] != TOOL_CALL:
            return call
        name, arguments = self._run.session.resolve(call["name"], call["args"])
        return {**call, "name": name, "args": arguments}
