"""The MCP server, and the hooks that tell it which agent makes each call.

The SDK offers no way to show Claude Code the real call behind `tool_call`, so this adapter fails
closed. Rules and hooks in the options are applied under the real name. Those in settings files
cannot be, so a call that one of them may concern is refused.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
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

from palette import DamagedStateError, Palette, Session, ToolResult, ToolSchema
from palette.hosts import TOOL_CALL, TOOL_SEARCH, Adapter, Native, Parent, Run, Setup, Tenant
from palette.hosts.claude_agent.options import (
    allows,
    as_called,
    forbids,
    translated_hooks,
    without_tool_call_patterns,
)
from palette.mcp_apps.claude_files import ClaudeFiles
from palette.session import parts

# Without this, Claude Code would hide the server's tools behind its own tool search.
_ALWAYS_LOAD = {"anthropic/alwaysLoad": True}


class _Admitted(NamedTuple):
    """A call that the `PreToolUse` hook admitted. The MCP request does not say who made it."""

    run: Run
    name: str
    input: Any


class PaletteServer:
    """One run of Claude as an agent of the palette. Use it in a `with` block around the run.

    The list of tools is fixed. Each sub-agent is a child of the run's agent.

    Args:
        palette: The palette.
        options: Your options. Their rules and hooks name the tools as `mcp__<name>__<tool>`.
        tools: Your own `@tool`s, to be hidden and searched.
        name: The name of the MCP server.
        context: What handlers and guards read as `call.context`.
        state: What `state()` returned, for a run that resumes the same session.
        approvals: Maps the id of a deferred call to True, or to the reason for refusing it.
        setup: Called with the run's agent and with each sub-agent's, to add restrictions or tools.
        parent: The parent of the run's agent, or a function that returns it for the context.
        tenant: The tenant of each run, or a function that returns it for the context.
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
        self._user_options = given = options or ClaudeAgentOptions()
        if not isinstance(given.mcp_servers, dict):
            raise ValueError("Give mcp_servers as a dict, so that the palette can join them.")
        if state is not None and not (isinstance(state, Mapping) and "version" in state):
            raise DamagedStateError("`state` must be the dict that state() returned.")
        self._name, self._prefix, self._context = name, f"mcp__{name}__", context
        self._adapter = Adapter(palette, True, setup, parent, programs, tenant=tenant)
        self._files = ClaudeFiles(
            Path(given.cwd or "."),
            os.environ | given.env,
            given.setting_sources,
            given.settings,
            [Path(plugin["path"]) for plugin in given.plugins],
        )
        self._framework_tool_server = create_sdk_mcp_server(name, tools=[*tools])["instance"]
        self._schemas = [
            ToolSchema(name=t.name, description=t.description, parameters=_build_input_schema(t))
            for t in tools
        ]
        self._state, self._approvals = state and {"revision": 0, **state}, dict(approvals or {})
        self._runs: dict[str | None, Run] = {}
        """The runs by sub-agent id. The main agent's key is None."""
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
        """Return a JSON dict to pass as `state=` later. It works after the block too."""
        return self._runs[None].record(alone=True)

    def _configured(self, session: Session) -> ClaudeAgentOptions:
        """Return the user's options with the palette's server, hooks and instructions added."""
        given: Any = self._user_options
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

        server = Server(self._name, on_list_tools=list_tools, on_call_tool=self._call_tool)
        server_config: Any = {"type": "sdk", "name": self._name, "instance": server}
        hooks = translated_hooks(given, self._prefix, self._unwrapped_call)
        for event, hook in (
            ("PreToolUse", self._pre_tool_use),
            ("SubagentStop", self._sub_agent_ended),
        ):
            hooks[event] = [*hooks.get(event, ()), HookMatcher(hooks=[hook])]  # type: ignore[list-item]
        search = self._adapter.palette.config.search_name
        discovery_tools = [self._prefix + name for name in (search, TOOL_CALL)]
        agents = {
            key: each
            if each.tools is None
            else replace(each, tools=[*each.tools, *discovery_tools])
            for key, each in (given.agents or {}).items()
        }
        return replace(
            self._user_options,
            mcp_servers={**given.mcp_servers, self._name: server_config},
            system_prompt=_with_instructions(given.system_prompt, session.instructions),
            allowed_tools=without_tool_call_patterns(given.allowed_tools, self._prefix),
            hooks=hooks,
            can_use_tool=given.can_use_tool and self._can_use_tool,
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
        """Return a tool's name in the user's rules. An MCP server's tool keeps its own name."""
        return name if name.startswith("mcp__") else self._prefix + name

    def _is_denied(self, name: str, agent_type: str | None) -> bool:
        name = self._rule_name(name)
        return forbids(self._user_options, name, agent_type) or self._files.denies(name)

    def _unwrapped_call(self, input: Any) -> tuple[str, Any] | None:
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

    async def _pre_tool_use(self, input: Any, id: str, _: Any) -> Any:
        """Decide on a call under its real name, and record which run it belongs to."""
        if not (seen := input["tool_name"]).startswith(self._prefix):
            return {}
        run = self._run(input)
        name, arguments = run.step().real_call(seen.removeprefix(self._prefix), input["tool_input"])
        decision, reason = await self._decide(run, name, arguments, id, input)
        # Admit the call only after the decision, so that it cannot run if this hook raises.
        if decision != "deny":
            self._admitted[id] = _Admitted(run, name, input)
        answer = {"permissionDecision": decision, "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **answer}} if decision else {}

    async def _decide(
        self, run: Run, name: str, arguments: Any, id: str, input: Any
    ) -> tuple[str | None, str]:
        """Return the permission decision and its reason. None leaves it to Claude Code."""
        if name == TOOL_CALL:
            refusal: Any = await run.call(name, arguments, id)
            return "deny", refusal.text
        real, seen = self._rule_name(name), input["tool_name"]
        file = self._files.rule_on(real, seen, input.get("agent_type")) if real != seen else None
        if file:
            return "deny", (
                f"{file} has a rule or a hook that may concern {real}, and cannot see it behind "
                "tool_call. The host must move it to the options, or name this tool in `keep`."
            )
        answer = self._approvals.pop(id, None)
        if answer is True:
            run.approvals.answer(id, True)
            return "allow", ""
        if answer is not None:
            used = await run.approvals.refuse(id, answer or None)
            return "deny", used.text if used else answer or "It was not approved."
        if pending := await run.pending(name, arguments, id):
            return "ask" if self._user_options.can_use_tool else "defer", pending.reason
        is_allowed = name == TOOL_SEARCH or allows(self._user_options, real)
        return ("allow" if is_allowed else None), ""

    async def _can_use_tool(self, called: str, sent: Any, context: ToolPermissionContext) -> Any:
        """Ask the user's `can_use_tool` about the real call, and record an approval."""
        ask: Any = self._user_options.can_use_tool
        admitted = self._admitted.get(context.tool_use_id)
        if admitted is None:
            return await ask(called, sent, context)
        input = {**admitted.input, "tool_input": sent}
        approvals, id = admitted.run.approvals, str(context.tool_use_id)
        real = self._unwrapped_call(input)
        answer = await ask(*(real or (called, sent)), context)
        if not isinstance(answer, PermissionResultAllow):
            return answer
        edited = answer.updated_input
        is_edited = edited is not None and edited != (real[1] if real else sent)
        if edited is not None and is_edited:
            approvals.edit(id, edited)
        approvals.answer(id, True)
        if real is None:
            return answer
        # A standing permission would be for `tool_call`, and so for every tool.
        return PermissionResultAllow(updated_input=as_called(input, edited) if is_edited else sent)

    async def _ask_passed_up(self, run: Run, id: str, asked: set[str]) -> bool:
        """Answer the requests that a call's handler has passed up, and return whether it had any.

        Claude Code cannot defer a call that has started, so only `can_use_tool` can be asked.
        `asked` has the tokens of earlier requests. One comes back if the store is away, and asking
        again might never end.
        """
        waiting = run.approvals.waiting(id)
        if not run.approvals.paused(id) or not waiting or waiting[0].token in asked:
            return False
        asked.add(waiting[0].token)
        ask = self._user_options.can_use_tool
        for pending in waiting:
            if ask is None:
                run.approvals.answer(id, "The host has no can_use_tool, so nobody can be asked.")
                continue
            context = ToolPermissionContext(tool_use_id=pending.id, decision_reason=pending.reason)
            answer = await ask(self._rule_name(pending.name), {**pending.arguments}, context)
            if not isinstance(answer, PermissionResultAllow):
                run.approvals.answer(id, answer.message)
            else:
                is_unedited = answer.updated_input in (None, pending.arguments)
                run.approvals.answer(id, is_unedited or "A sub-agent's call cannot be edited.")
        return True

    async def _call_tool(self, _: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        """Handle an MCP call: run it, if the `PreToolUse` hook admitted it as the same tool."""
        id = str(dict(params.meta or {}).get("claudecode/toolUseId"))
        result: ToolResult | Native = ToolResult.error("denied", "No hook has admitted this call.")
        if admitted := self._admitted.pop(id, None):
            name, arguments = admitted.run.current_step.real_call(params.name, params.arguments)

            async def run_framework_tool(given: Any) -> types.CallToolResult:
                # Go through the SDK's server, so that its validation and conversions apply.
                async with Client(self._framework_tool_server) as client:
                    return await client.call_tool(name, given)

            if name in (admitted.name, TOOL_CALL):
                run_call = partial(
                    admitted.run.call, name, arguments, id, run_framework_tool, _value
                )
                result, asked = await run_call(), set[str]()
                while await self._ask_passed_up(admitted.run, id, asked):
                    result = await run_call()
        if isinstance(result, Native):
            return types.CallToolResult(
                content=result.value.content, is_error=result.value.is_error
            )
        content = [part.model_dump() for part in parts(result)]
        # The user's hook sees a result only after this, and `tool_result` would get around it.
        if admitted and not (self._user_options.hooks or {}).get("PostToolUse"):
            content = admitted.run.current_step.result_as_sent(admitted.name, id, content)
        return types.CallToolResult.model_validate({"content": content, "isError": result.is_error})


def _with_instructions(prompt: Any, instructions: str) -> Any:
    if not isinstance(prompt, dict):
        return "\n\n".join(filter(None, [prompt, instructions]))
    key = {"preset": "append", "custom": "prompt"}.get(prompt["type"])
    if key is None:
        raise ValueError(
            "Give system_prompt as text or as a preset, so that the palette can add to it."
        )
    return {**prompt, key: _with_instructions(prompt.get(key), instructions)}


def _value(result: types.CallToolResult) -> Any:
    text = "\n".join(block.text for block in result.content if block.type == "text")
    return ToolResult.error("failed", text) if result.is_error else text
