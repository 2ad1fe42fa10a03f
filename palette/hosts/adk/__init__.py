"""The palette as a toolset of Google's Agent Development Kit (ADK).

`toolset` gives ADK the tools, `callbacks` rewrites requests and replies, and `runs` holds the state
that they share. One step goes like this:

1. ADK calls `PaletteToolset.get_tools`. It installs the hooks, starts the `AgentRun` if there is
   none, and returns the framework tools and a `RuntimeTool` for each runtime tool.
2. `_rewrite_request`, the last callback before the model, reduces the tool list and rewrites the
   history.
3. `_FirstPlugin.after_model_callback` turns the reply's calls into real calls.
4. ADK applies the user's hooks and runs each call. `RuntimeTool.run_async` passes a runtime tool's
   call to `Run.call`. For a framework tool, `_check_call` asks the guards, ADK runs the tool, and
   `_FirstPlugin.after_tool_callback` reports the result. If the run has wrappers, `WrappedTool`
   passes the call to `Run.call` instead.

For an approval, `AgentRun.respond` requests an ADK tool confirmation, and in the resumed run
`AgentRun.take_answer` reads it. The record is stored in the session state as `palette:<agent>`.
`_FirstPlugin` ends the run at the agent's final response, or when the invocation ends.
"""

from palette.extras import needs, require_names

with needs("adk"):
    import google.adk  # noqa: F401

    require_names(
        "google-adk",
        "google.adk.tools:BaseTool._get_declaration",
        "google.adk.agents.readonly_context:ReadonlyContext._invocation_context",
    )
    from palette.hosts.adk.toolset import PaletteToolset

__all__ = ["PaletteToolset"]
