"""deepagents, on top of the LangChain adapter: a palette for the lead and for each sub-agent."""

import posixpath
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from palette import Palette
from palette.extras import needs
from palette.hosts import TOOL_SEARCH, Parent, Run, Setup, Tenant
from palette.runtime import run_blocking

with needs("deepagents"):
    import deepagents
    from deepagents.middleware.patch_tool_calls import PatchToolCallsMiddleware
    from langchain.agents.middleware import ToolCallRequest
    from langchain_core.messages import ToolMessage

    from palette.hosts.langchain import PaletteMiddleware

__all__ = ["create_deep_agent"]


def create_deep_agent(
    model: Any,
    tools: Sequence[Any] | None = None,
    *,
    palette: Palette,
    fixed: bool = True,
    small_model: bool = False,
    setup: Setup | None = None,
    parent: Parent | None = None,
    tenant: Tenant | None = None,
    programs: Sequence[str] | None = None,
    **options: Any,
) -> Any:
    """Return a deep agent whose lead and sub-agents, the default one too, have tool discovery.

    Args:
        model: As in deepagents.
        tools: Your own tools, to be hidden and searched. A sub-agent's `tools` are hidden too, and
            one that has none gets these. A provider's tool, given as a dict, stays declared.
        palette: The palette.
        fixed: As in `PaletteMiddleware`, like the next five. They apply to each agent.
        small_model: For a model that cannot drive a search.
        setup: Called with each run's agent before its first step.
        parent: The parent of the lead's agent, or a function that returns it for the context.
        tenant: The tenant of each run, or a function that returns it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.
        **options: The other arguments of deepagents' `create_deep_agent`. A compiled or remote
            sub-agent is left as it is.

    Raises:
        ValueError: Some middleware replaces `PatchToolCallsMiddleware`, whose place ours takes.
    """
    middleware_for = partial(
        _DeepMiddleware,
        palette,
        fixed=fixed,
        small_model=small_model,
        setup=setup,
        parent=parent,
        tenant=tenant,
        programs=programs,
    )

    def equipped(spec: dict[str, Any]) -> dict[str, Any]:
        given, others = spec.get("tools", tools) or (), spec.get("middleware") or ()
        ours = middleware_for(tools=[each for each in given if not isinstance(each, dict)])
        if any(each.name == ours.name for each in others):
            raise ValueError(
                f"The palette takes the place of {ours.name}. Give yours another name."
            )
        declared = [each for each in given if isinstance(each, dict)]
        return {**spec, "tools": declared, "middleware": [ours, *others]}

    sub_agents: list[Any] = [
        spec if {"runnable", "graph_id"} & spec.keys() else equipped(spec)
        for spec in options.pop("subagents", None) or ()
    ]
    return deepagents.create_deep_agent(model, subagents=sub_agents, **equipped(options))


class _DeepMiddleware(PaletteMiddleware):
    """Takes the place of `PatchToolCallsMiddleware`, and does its work too.

    The default sub-agent inherits only middleware that replaces one of its own, by name. To declare
    that sub-agent here instead would lose the rules that deepagents gives it.
    """

    before_agent = PatchToolCallsMiddleware.before_agent

    @property
    def name(self) -> str:
        return PatchToolCallsMiddleware.__name__

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        def with_skill_tools(routed: Any) -> Any:
            answer = handler(routed)
            if names := self._hidden_tools_of_skill(routed, answer):
                run_blocking(_load(routed.palette_run, names, answer))
            return answer

        return super().wrap_tool_call(request, with_skill_tools)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        async def with_skill_tools(routed: Any) -> Any:
            answer = await handler(routed)
            if names := self._hidden_tools_of_skill(routed, answer):
                await _load(routed.palette_run, names, answer)
            return answer

        return await super().awrap_tool_call(request, with_skill_tools)

    def _hidden_tools_of_skill(self, request: Any, answer: Any) -> list[str]:
        """If the call has read a skill, return the hidden tools among its `include_tools`."""
        call, agent = request.tool_call, request.palette_run.agent
        has_succeeded = isinstance(answer, ToolMessage) and answer.status != "error"
        if not (call["name"] == "read_file" and has_succeeded and agent.alive):
            return []
        path = _absolute(str(call["args"].get("file_path")))
        return [
            name
            for skill in request.state.get("skills_metadata") or ()
            if _absolute(skill["path"]) == path
            for name in (skill.get("metadata") or {}).get("include_tools", "").split()
            if self._adapter.palette.explain(agent, name).status == "hidden"
        ]


async def _load(run: Run, names: list[str], answer: ToolMessage) -> None:
    """Search for the tools by name, and add the search's result to the skill's text."""
    found = await run.session.call(TOOL_SEARCH, {"names": names})
    if isinstance(answer.content, str):
        answer.content += f"\n\n{found.text}"
    else:
        answer.content.append({"type": "text", "text": found.text})


def _absolute(path: str) -> str:
    return posixpath.normpath(f"/{path.lstrip('/')}")
