"""The server, and the hooks that tell it which agent makes each call.

The SDK has no boundary at which we could show Claude Code a real call, so this fails closed: what
the options hold is applied under the real name, and a call that a file may concern is refused.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import mcp_types as types
from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookMatcher,
    PermissionResultAllow,
    SdkMcpTool,
    ToolPermissionContext,
    _build_input_schema,
    create_sdk_mcp_server,
)
from mcp import Client
from mcp.server import Server

from palette import Palette, Session, ToolResult, ToolSchema
from palette.hosts import (
    TOOL_CALL,
    TOOL_SEARCH,
    Adapter,
    ClaudeFiles,
    Native,
    Parent,
    Run,
    Setup,
    Tenant,
    parts,
)
from palette.hosts.claude_agent.options import (
    allows,
    as_called,
    forbids,
    translated_hooks,
    without_accidents,
)

_ALWAYS_LOAD = {"anthropic/alwaysLoad": True}  # or Claude Code hides ours behind its own search


class _Admitted(NamedTuple):
    """What our hook has learnt of a call, which the server itself is not told."""

    run: Run
    name: str
    input: Any


class PaletteServer:
    """One run of Claude as an agent of the palette. Use it in a `with` block around the run.

    The list of tools is fixed. Each sub-agent is a child of the run's agent.

    Args:
        palette: The palette.
        options: Your options. Their rules and hooks name our tools `mcp__<name>__<tool>`.
        tools: Your own `@tool`s, to be hidden and searched.
        name: The name of the MCP server.
        context: What handlers and guards read as `call.context`.
        state: What `state()` returned, for a run that resumes the same session.
        approvals: From the id of a deferred call to True, or to the reason for refusing it.
        setup: Called with the run's agent and with each sub-agent's, to restrict or equip it.
        parent: The agent to put the run under, or a function that gives it for the context.
        tenant: The tenant of each run, or a function that gives it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.

    Attributes:
        options: The options to give to `query` or `ClaudeSDKClient`, once the block is entered.

    Raises:
        ValueError: The state or a settings file cannot be read.
    """

    options: ClaudeAgentOptions

    def __init__(
        self,
        palette: Palette,
        options: ClaudeAgentOptions | None = None,
        *,
        tools: Sequence[SdkMcpTool[Any]] = (),
        name: str = "palette",
        context: Any = None,
        state: Mapping[str, Any] | None = None,
        approvals: Mapping[str, bool | str] | None = None,
        setup: Setup | None = None,
        parent: Parent | None = None,
        tenant: Tenant | None = None,
        programs: Sequence[str] | None = None,
    ) -> None:
        self._given = given = options or ClaudeAgentOptions()
        if not isinstance(given.mcp_servers, dict):
            raise ValueError("Give mcp_servers as a dict, so that the palette can join them.")
        if state is not None and not (isinstance(state, Mapping) and "version" in state):
            raise ValueError("`state` must be the dict that state() returned.")
        self._name, self._prefix, self._context = name, f"mcp__{name}__", context
        self._adapter = Adapter(palette, True, setup, parent, programs, tenant=tenant)
        self._files = ClaudeFiles(
            Path(given.cwd or "."),
            os.environ | given.env,
            given.setting_sources,
            given.settings,
            [Path(plugin["path"]) for plugin in given.plugins],
        )
        self._own = create_sdk_mcp_server(name, tools=[*tools])["instance"]
        self._schemas = [
            ToolSchema(name=t.name, description=t.description, parameters=_build_input_schema(t))
            for t in tools
        ]
        self._state, self._approvals = state and {"revision": 0, **state}, dict(approvals or {})
        self._runs: dict[str | None, Run] = {}
        self._admitted: dict[str | None, _Admitted] = {}

    def __enter__(self) -> Self:
        run = self._run({})
        try:
            self.options = self._configured(run.session)
        except BaseException:
            run.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._runs[None].record()
        self._runs[None].close()

    def state(self) -> dict[str, Any]:
        """Return a small JSON dict to pass as `state=` later. It works after the block too."""
        return self._runs[None].record()

    def _configured(self, session: Session) -> ClaudeAgentOptions:
        given: Any = self._given
        listed = [
            types.Tool(
                name=s.name,
                description=s.description,
                input_schema=s.parameters,
                _meta=_ALWAYS_LOAD,
            )
            for s in session.schemas()
        ]

        async def list_tools(*_: Any) -> types.ListToolsResult:
            return types.ListToolsResult(tools=listed)

        server = Server(self._name, on_list_tools=list_tools, on_call_tool=self._call)
        ours: Any = {"type": "sdk", "name": self._name, "instance": server}
        hooks = translated_hooks(given, self._prefix, self._hidden_call)
        for event, hook in (("PreToolUse", self._before), ("SubagentStop", self._sub_agent_ended)):
            hooks[event] = [*hooks.get(event, ()), HookMatcher(hooks=[hook])]  # type: ignore[list-item]
        pair = [self._prefix + name for name in (TOOL_SEARCH, TOOL_CALL)]
        agents = {
            key: each if each.tools is None else replace(each, tools=[*each.tools, *pair])
            for key, each in (given.agents or {}).items()
        }
        return replace(
            self._given,
            mcp_servers={**given.mcp_servers, self._name: ours},
            system_prompt=_extended(given.system_prompt, session.instructions),
            allowed_tools=without_accidents(given.allowed_tools, self._prefix),
            hooks=hooks,
            can_use_tool=given.can_use_tool and self._can_use,
            agents=agents or None,
        )

    def _run(self, input: Any) -> Run:
        """Return the run of the agent that a hook's input names, and start it if it is new."""
        if (id := input.get("agent_id")) not in self._runs:
            agent_type = input.get("agent_type")
            self._runs[id] = run = Run(
                self._adapter,
                agent_type or "claude",
                context=self._context,
                tools=self._schemas,
                records=[] if id else [self._state],
                enclosing=self._runs.get(None),
            )
            runtime = self._adapter.palette.runtime
            runtime.restrict(run.agent, deny=lambda tool: self._is_denied(tool.name, agent_type))
        return self._runs[id]

    def _rule_name(self, name: str) -> str:
        """What the user's rules call a tool. One of an MCP server keeps the name that it has."""
        return name if name.startswith("mcp__") else self._prefix + name

    def _is_denied(self, name: str, agent_type: str | None) -> bool:
        name = self._rule_name(name)
        return forbids(self._given, name, agent_type) or self._files.denies(name)

    def _hidden_call(self, input: Any) -> tuple[str, Any] | None:
        """Return the real name and arguments of a call, unless Claude Code sees them itself."""
        if not (seen := input["tool_name"]).startswith(self._prefix):
            return None
        session = self._run(input).session
        name, arguments = session.resolve(seen.removeprefix(self._prefix), input["tool_input"])
        return None if self._rule_name(name) == seen else (self._rule_name(name), arguments)

    async def _sub_agent_ended(self, input: Any, *_: Any) -> Any:
        if input.get("agent_id") and (run := self._runs.pop(input["agent_id"], None)):
            run.close()
        return {}

    async def _before(self, input: Any, id: str, _: Any) -> Any:
        """Judge a call under its real name, and note whose it is. This is the `PreToolUse` hook."""
        if not (seen := input["tool_name"]).startswith(self._prefix):
            return {}
        run = self._run(input)
        run.boundary.step(())
        name, arguments, _ = run.boundary.real_call(
            seen.removeprefix(self._prefix), input["tool_input"]
        )
        decision, reason = await self._decide(run, name, arguments, id, input)
        if decision != "deny":  # not earlier: if this hook fails, the call must not run
            self._admitted[id] = _Admitted(run, name, input)
        answer = {"permissionDecision": decision, "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **answer}} if decision else {}

    async def _decide(
        self, run: Run, name: str, arguments: Any, id: str, input: Any
    ) -> tuple[str | None, str]:
        if name == TOOL_CALL:
            refusal: Any = await run.calls.run(name, arguments, id)
            return "deny", refusal.text
        real, seen = self._rule_name(name), input["tool_name"]
        if real != seen and (file := self._files.rule_on(real, seen, input.get("agent_type"))):
            return "deny", (
                f"{file} has a rule or a hook that may concern {real}, and cannot see it behind "
                "tool_call. The host must move it to the options, or name this tool in `keep`."
            )
        answer = self._approvals.pop(id, None)
        if answer is True:
            run.calls.approve(id)
            return "allow", ""
        if answer is not None:
            return "deny", answer or "It was not approved."
        if pending := await run.calls.pending(name, arguments, id):
            return "ask" if self._given.can_use_tool else "defer", pending.reason
        return "allow" if name == TOOL_SEARCH or allows(self._given, real) else None, ""

    async def _can_use(self, called: str, sent: Any, context: ToolPermissionContext) -> Any:
        ask: Any = self._given.can_use_tool
        if (admitted := self._admitted.get(context.tool_use_id)) is None:
            return await ask(called, sent, context)
        input, calls, id = (
            {**admitted.input, "tool_input": sent},
            admitted.run.calls,
            str(context.tool_use_id),
        )
        real = self._hidden_call(input)
        answer = await ask(*(real or (called, sent)), context)
        if not isinstance(answer, PermissionResultAllow):
            return answer
        shown, edited = calls.asked.get(id), answer.updated_input
        is_edited = edited is not None and edited != (real[1] if real else sent)
        calls.approve(
            id, shown.model_copy(update={"arguments": edited}) if shown and is_edited else None
        )
        if real is None:
            return answer
        # A standing permission would be for `tool_call`, and so for every tool.
        return PermissionResultAllow(updated_input=as_called(input, edited) if is_edited else sent)

    async def _call(self, _: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        id = str(dict(params.meta or {}).get("claudecode/toolUseId"))
        result: ToolResult | Native = ToolResult.error("denied", "No hook has admitted this call.")
        if admitted := self._admitted.pop(id, None):
            name, arguments, _ = admitted.run.boundary.real_call(params.name, params.arguments)

            async def own_tool(given: Any) -> types.CallToolResult:
                async with Client(self._own) as client:  # the SDK's own checks and conversions
                    return await client.call_tool(name, given)

            if name in (admitted.name, TOOL_CALL):
                result = await admitted.run.calls.run(name, arguments, id, own_tool, _value)
        if isinstance(result, Native):
            return types.CallToolResult(
                content=result.value.content, is_error=result.value.is_error
            )
        content = [part.model_dump() for part in parts(result)]
        return types.CallToolResult.model_validate({"content": content, "isError": result.is_error})


def _extended(prompt: Any, instructions: str) -> Any:
    if not isinstance(prompt, dict):
        return "\n\n".join(filter(None, [prompt, instructions]))
    key = {"preset": "append", "custom": "prompt"}.get(prompt["type"])
    if key is None:
        raise ValueError(
            "Give system_prompt as text or as a preset, so that the palette can add to it."
        )
    return {**prompt, key: _extended(prompt.get(key), instructions)}


def _value(result: types.CallToolResult) -> Any:
    text = "\n".join(block.text for block in result.content if block.type == "text")
    return ToolResult.error("failed", text) if result.is_error else text
