"""The server, and the hooks that tell it which agent makes each call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import mcp_types as types
from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookMatcher,
    PermissionResultAllow,
    SdkMcpTool,
    ToolPermissionContext,
    _build_input_schema,  # no public name turns a tool's shorthand into a schema
)
from mcp.server import Server

from palette.hosts import Adapter, Framework, NativeResult, Parent, Run, Setup
from palette.hosts.claude_agent.rules import Rules
from palette.manager import TOOL_SEARCH, Palette
from palette.runtime import Access, Restriction, ToolCall, ToolResult, ToolSchema
from palette.session import TOOL_CALL, Session, parts

_ALWAYS_LOAD = {"anthropic/alwaysLoad": True}  # or Claude Code hides ours behind its own search


@dataclass
class _CallInfo:
    """What a hook has learnt of a call, which the server itself is not told."""

    run: Run
    input: Any
    approved: bool = False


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
        approvals: From the id of a deferred call to True, or to the reason for a no.
        setup: Called with the run's agent and with each sub-agent's, to restrict or equip it.
        parent: The agent to put the run under, or a function that gives it for the context.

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
    ) -> None:
        self._given, self._name, self._context = options or ClaudeAgentOptions(), name, context
        if not isinstance(self._given.mcp_servers, dict):
            raise ValueError("Give mcp_servers as a dict, so that the palette can join them.")
        self._adapter = Adapter(palette, True, setup, parent)
        self._rules = Rules(self._given, name)
        self._own = {tool.name: tool for tool in tools}
        if state is not None and not (isinstance(state, Mapping) and "version" in state):
            raise ValueError("`state` must be the dict that state() returned.")
        self._state, self._approvals = state and {"revision": 0, **state}, dict(approvals or {})
        self._runs: dict[str | None, Run] = {}
        self._calls: dict[str | None, _CallInfo] = {}

    def __enter__(self) -> Self:
        run = self._run({})
        try:
            self._configure(run.session)
        except BaseException:
            run.close()
            raise
        return self

    def _configure(self, session: Session) -> None:
        given = self._given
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

        server: Any = Server(self._name, on_list_tools=list_tools, on_call_tool=self._call)
        servers: Any = given.mcp_servers
        ours: dict[Any, Any] = {"PreToolUse": self._before, "SubagentStop": self._sub_agent_ended}
        hooks = dict(given.hooks or {})
        for event, hook in ours.items():
            hooks[event] = [*hooks.get(event, ()), HookMatcher(hooks=[hook])]
        pair = [self._rules.prefix + name for name in (TOOL_SEARCH, TOOL_CALL)]
        self.options = replace(
            given,
            mcp_servers={
                **servers,
                self._name: {"type": "sdk", "name": self._name, "instance": server},
            },
            system_prompt=_extended(given.system_prompt, session.instructions),
            hooks=hooks,
            can_use_tool=given.can_use_tool and self._can_use,
            agents=given.agents
            and {
                key: each if each.tools is None else replace(each, tools=[*each.tools, *pair])
                for key, each in given.agents.items()
            },
        )

    def __exit__(self, *exc_info: object) -> None:
        self._runs[None].record()
        self._runs[None].close()

    def state(self) -> dict[str, Any]:
        """Return a small JSON dict to pass as `state=` later. It works after the block too."""
        return self._runs[None].record()

    def _run(self, input: Any) -> Run:
        """Return the run of the agent that a hook's input names, and start it if it is new."""
        if (id := input.get("agent_id")) not in self._runs:
            schemas = [
                ToolSchema(
                    name=t.name, description=t.description, parameters=_build_input_schema(t)
                )
                for t in self._own.values()
            ]
            run = self._runs[id] = Run(
                self._adapter,
                input.get("agent_type", "claude"),
                context=self._context,
                tools=schemas,
                records=[] if id else [self._state],
                enclosing=self._runs.get(None),
            )
            self._adapter.palette.runtime.restrict(
                run.agent, _Forbidden(self._rules, input.get("agent_type"))
            )
        return self._runs[id]

    async def _sub_agent_ended(self, input: Any, *_: Any) -> Any:
        if input.get("agent_id") and (run := self._runs.pop(input["agent_id"], None)):
            run.close()
        return {}

    async def _before(self, input: Any, id: str | None, _: Any) -> Any:
        """Judge a call under its real name, and note whose it is. This is the `PreToolUse` hook."""
        if not input["tool_name"].startswith(self._rules.prefix):
            return {}
        run, called = self._run(input), input["tool_name"].removeprefix(self._rules.prefix)
        name, arguments = run.session.resolve(called, input["tool_input"])
        verdict: dict[str, Any] = {}
        if self._rules.name(name) != input["tool_name"]:
            verdict = await self._rules.run_hooks("PreToolUse", input, name, arguments)
        if "updatedInput" in verdict:
            arguments = verdict["updatedInput"]
            verdict["updatedInput"] = _as_called(called, name, arguments)
        answer, decision = self._approvals.pop(id or "", None), verdict.get("permissionDecision")
        if answer is not None and answer is not True:
            verdict |= _decision("deny", answer or "It was not approved.")
        elif (
            answer is None
            and decision != "deny"
            and (pending := await run.session.pending(name, arguments, id))
        ):
            verdict |= _decision("ask" if self._given.can_use_tool else "defer", pending.reason)
        elif decision is None and (answer or name == TOOL_SEARCH or self._rules.allows(name)):
            verdict |= _decision("allow", "")
        # Not earlier: if this hook fails, the call must find no agent to run as.
        self._calls[id] = _CallInfo(run, input, approved=answer is True)
        return {"hookSpecificOutput": {**verdict, "hookEventName": "PreToolUse"}}

    async def _can_use(self, called: str, sent: Any, context: ToolPermissionContext) -> Any:
        ask: Any = self._given.can_use_tool
        if (info := self._calls.get(context.tool_use_id)) is None:
            return await ask(called, sent, context)
        called = called.removeprefix(self._rules.prefix)
        name, arguments = info.run.session.resolve(called, sent)
        answer = await ask(self._rules.name(name), arguments, context)
        if not isinstance(answer, PermissionResultAllow):
            return answer
        info.approved = True
        # A standing permission would be for `tool_call`, and so for every tool.
        edited = arguments if answer.updated_input is None else answer.updated_input
        return PermissionResultAllow(updated_input=_as_called(called, name, edited))

    async def _call(self, _: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        id = dict(params.meta or {}).get("claudecode/toolUseId")
        if (info := self._calls.pop(str(id), None)) is None:
            output = _output(ToolResult.error("denied", "No hook has said whose call this is."))
        else:
            output = await self._answer(info, params.name, params.arguments, str(id))
        is_error = output.get("is_error", False)
        return types.CallToolResult.model_validate(
            {"content": output["content"], "isError": is_error}
        )

    async def _answer(self, info: _CallInfo, called: str, sent: Any, id: str) -> dict[str, Any]:
        async def dispatch(call: ToolCall) -> Any:
            input = {**info.input, "tool_use_id": call.id}
            arguments = await self._admit(input, call)
            return await self._answer(_CallInfo(info.run, input), call.name, arguments, call.id)

        framework = Framework(
            lambda call: self._own[call.name].handler(call.arguments), dispatch, _value
        )
        name, arguments = info.run.session.resolve(called, sent)
        result = await info.run.call(called, sent, framework, id, info.approved)
        if isinstance(result, NativeResult) and not result.exception:
            output = result.native
        else:
            output = _output(result)
        if self._rules.name(name) != info.input["tool_name"]:
            input = {**info.input, "tool_response": output["content"]}
            after = await self._rules.run_hooks("PostToolUse", input, name, arguments)
            new = after.get("updatedMCPToolOutput", after.get("updatedToolOutput"))
            if new is not None:
                return {"content": new} if isinstance(new, list) else _output(ToolResult(value=new))
        return dict(output)

    async def _admit(self, input: Any, call: ToolCall) -> Any:
        """Apply the rules to a program's call, which Claude never sees. Return its arguments."""
        verdict = await self._rules.run_hooks("PreToolUse", input, call.name, call.arguments)
        decision = verdict.get("permissionDecision")
        arguments = verdict.get("updatedInput", call.arguments)
        is_free = call.name == TOOL_SEARCH or input.get("permission_mode") == "bypassPermissions"
        if decision == "allow" or (decision is None and (is_free or self._rules.allows(call.name))):
            return arguments
        raise PermissionError(
            verdict.get("permissionDecisionReason") or "it is not in allowed_tools"
        )


@dataclass(frozen=True)
class _Forbidden(Restriction):
    rules: Rules
    agent_type: str | None

    def access(self, name: str) -> Access:
        return Access.EXCLUDED if self.rules.forbids(name, self.agent_type) else Access.DECLARED

    def cache_key(self) -> Self:
        return self


def _decision(decision: str, reason: str) -> dict[str, str]:
    return {"permissionDecision": decision, "permissionDecisionReason": reason}


def _as_called(called: str, name: str, arguments: Any) -> Any:
    return {"name": name, "arguments": arguments} if called == TOOL_CALL else arguments


def _extended(prompt: Any, instructions: str) -> Any:
    if not isinstance(prompt, dict):
        return "\n\n".join(filter(None, [prompt, instructions]))
    key = {"preset": "append", "custom": "prompt"}.get(prompt["type"])
    if key is None:
        raise ValueError(
            "Give system_prompt as text or as a preset, so that the palette can add to it."
        )
    return {**prompt, key: _extended(prompt.get(key), instructions)}


def _output(result: ToolResult) -> dict[str, Any]:
    return {"content": [part.model_dump() for part in parts(result)], "is_error": result.is_error}


def _value(output: Any) -> Any:
    text = "\n".join(each["text"] for each in output["content"] if each["type"] == "text")
    return ToolResult.error("failed", text) if output.get("is_error") else text
