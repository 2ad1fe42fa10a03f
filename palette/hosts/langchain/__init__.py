"""The palette as LangChain agent middleware.

One step goes like this:

1. `PaletteMiddleware.wrap_model_call` (in `middleware`) starts the run if there is none, adds the
   runtime tools to the request, and replaces the model with a `BoundaryModel` proxy.
2. After all other middleware, LangChain calls `BoundaryModel.bind_tools` (in `model`), which
   reduces the tool list. The bound model rewrites the history (with `messages`), calls the real
   model, and turns the reply's calls into real calls. `streaming` does that for streamed calls.
3. `PaletteMiddleware.wrap_tool_call` gets each call. For a runtime tool, and for a framework tool
   if the run has guards, it supplies an `InRuntime` proxy (in `tools`), which calls `answer` after
   all other middleware. It passes any other framework tool's call to `answer` directly.
4. `answer` calls `Run.call`. For an approval, `review` raises a LangGraph interrupt, and `notes`
   keeps the request until the node resumes.

The record is stored in the graph's state and in the messages' `response_metadata`. `graph_runs`
closes the run when the graph ends. `order` detects middleware that is listed too early to see the
runtime tools.
"""

from palette.extras import needs, require_names

with needs("langchain"):
    import langchain  # noqa: F401

    require_names("langchain", "langchain.agents.factory:DYNAMIC_TOOL_ERROR_TEMPLATE")
    require_names(
        "langgraph",
        "langgraph._internal._constants:CONFIG_KEY_SCRATCHPAD",
        "langgraph._internal._constants:CONFIG_KEY_SEND",
        "langgraph._internal._constants:RESUME",
        "langgraph._internal._scratchpad:PregelScratchpad.call_counter",
        "langgraph._internal._scratchpad:PregelScratchpad.get_null_resume",
        "langgraph._internal._scratchpad:PregelScratchpad.interrupt_counter",
        "langgraph._internal._scratchpad:PregelScratchpad.resume",
        "langgraph.pregel._messages:StreamMessagesHandler",
    )
    from palette.hosts.langchain.middleware import PaletteMiddleware

__all__ = ["PaletteMiddleware"]
