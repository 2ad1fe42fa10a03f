"""The palette as a capability of Pydantic AI.

`PaletteCapability` (in `capability`) rewrites requests and replies. It gives each run a
`RunToolset` (in `toolset`), which supplies the tools and runs their calls. One step goes like this:

1. After the agent's own toolsets are listed, `RunToolset.begin_step` starts the run if there is
   none, and returns the framework tools and the runtime tools.
2. `PaletteCapability.prepare_model_request` reduces the tool list and rewrites the history. The
   capability is innermost, so the other capabilities see all the tools and the real calls.
3. `PaletteCapability.after_model_request` turns the reply's calls into real calls.
4. Pydantic AI validates each call and applies the user's hooks. `RunToolset.call_tool` then passes
   the call to `Run.call`. For an approval it raises `ApprovalRequired`.

The record is stored in the metadata of replies and of runtime tools' results, and with each paused
call. The run is closed when Pydantic AI exits the toolset.
"""

from palette.extras import needs, require_names

with needs("pydantic-ai"):
    import pydantic_ai  # noqa: F401

    require_names(
        "pydantic-ai-slim",
        "pydantic_ai.capabilities._pending_messages:PendingMessageDrainCapability",
        "pydantic_ai.capabilities:Hooks._registry",
    )
    from palette.hosts.pydantic_ai.capability import PaletteCapability

__all__ = ["PaletteCapability"]
