"""The palette in the OpenAI Agents SDK: an agent class, and the runner that it needs.

1. `PaletteRunner` (in `runner`) puts a `Runs` registry in a context variable, and wraps the models
   in a `BoundaryModel` proxy. When the SDK returns or fails, it closes the runs.
2. At each step, the SDK calls `PaletteAgent.get_all_tools` (in `agent`). It starts the run if there
   is none, and builds a `StepTools` (in `step`) with the SDK's form of each tool.
3. `BoundaryModel` (in `model`) reduces the tool list and rewrites the history. It turns the reply's
   calls into real calls, and asks the guards whether any of them needs approval.
4. The SDK runs each call. `StepTools._invoke` passes a runtime tool's call to `Run.call`. The SDK
   runs a framework tool itself, and `StepTools.report` later finds the result in the history. If
   the run has guards, an input guardrail from `StepTools._guarded` first calls `Run.check`. If it
   has wrappers, the call goes to `Run.call` instead.

For an approval, the tool's `needs_approval` returns True, so the SDK interrupts the run, and
`answers` reads its decisions. The record is stored in the `provider_data` of the reply's items.
"""

from palette.extras import needs, require_names

with needs("openai-agents"):
    import agents  # noqa: F401

    require_names(
        "openai-agents",
        "agents._tool_identity:resolve_tool_name_collisions",
        "agents.models._run_context:defer_model_dispatch",
        "agents.models._run_context:take_model_dispatch",
        "agents:Agent._get_mcp_tool_reserved_names",
        "agents.tool:maybe_invoke_function_tool_failure_error_function",
        "agents.mcp:MCPUtil._apply_agent_approval_policy",
    )
    from palette.hosts.openai_agents.agent import PaletteAgent
    from palette.hosts.openai_agents.runner import PaletteRunner

__all__ = ["PaletteAgent", "PaletteRunner"]
