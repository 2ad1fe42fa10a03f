"""The Code Mode plugin, which registers `run_code`.

An agent's mode says whether it calls tools directly, from programs, or both. A request filter
leaves out the tools that the mode does not offer, and a guard denies direct calls of them. A
program's calls go through `ToolRuntime.execute`, so the usual restrictions and hooks apply.
"""

import json
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal, Self, get_args
from weakref import WeakKeyDictionary

from palette.code_mode.limits import Limits
from palette.code_mode.sdk import stubs, usage_and_stubs
from palette.extras import needs
from palette.runtime import Agent, Tool, ToolCall, ToolResult, ToolRuntime

with needs("code"):
    from palette.code_mode.program import Program
    from palette.code_mode.sandbox import Sandbox

RUN_CODE = "run_code"
MAX_CODE_CHARS = 200_000

Mode = Literal["native", "code", "both"]

_PARAMETERS = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "maxLength": MAX_CODE_CHARS, "description": "The program."},
        "description": {"type": "string", "description": "What it does, in a few words."},
    },
    "required": ["code"],
    "additionalProperties": False,
}


class CodeMode:
    """Offers `run_code` to the agents of a runtime, from `load` until `unload`.

    Args:
        runtime: The runtime.
        mode: The default mode of each agent: `native` (direct calls only), `code` (programs only)
            or `both`.
        limits: The resource limits of programs.
    """

    def __init__(
        self, runtime: ToolRuntime, *, mode: Mode = "both", limits: Limits | None = None
    ) -> None:
        self._runtime = runtime
        self._default_mode = _checked(mode)
        self._limits = limits or Limits()
        self._modes: WeakKeyDictionary[Agent, Mode] = WeakKeyDictionary()
        self._undo: ExitStack | None = None

    def load(self) -> None:
        """Register `run_code`. Loading twice does nothing.

        Raises:
            ValueError: The runtime has a tool of that name already.
        """
        runtime = self._runtime
        with runtime.batch(), ExitStack() as undo:
            if self._undo is None:
                sandbox = Sandbox(self._limits)
                undo.callback(sandbox.close)
                undo.enter_context(runtime.register(self._tool(sandbox)))
                undo.enter_context(
                    runtime.filter_requests(self._allows_direct_call, cache_key=self._mode)
                )
                undo.enter_context(runtime.guard(self._guard))
                self._undo = undo.pop_all()

    def unload(self) -> None:
        """Remove `run_code` and close the sandbox. Running programs end with an error."""
        with self._runtime.batch():
            undo, self._undo = self._undo, None
            if undo:
                undo.close()

    def __enter__(self) -> Self:
        self.load()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.unload()

    def set_mode(self, agent: Agent | str, mode: Mode) -> None:
        """Set the mode of one agent. Its children do not inherit it.

        Raises:
            ValueError: The mode is unknown, or the agent is not alive.
        """
        with self._runtime.batch():
            self._modes[self._runtime.agents.require(agent)] = _checked(mode)

    def sdk(self, agent: Agent | str | None = None) -> str:
        """Return the usage text, and Python stubs of the tools that `agent` sees."""
        return usage_and_stubs(self._visible(agent))

    def _tool(self, sandbox: Sandbox) -> Tool:
        return Tool(
            name=RUN_CODE,
            description=(
                "Run a Python program that calls tools, as `await tools.name(arg=value)`. "
                "Returns what it prints and its last expression."
            ),
            parameters=_PARAMETERS,
            handler=partial(self._run, sandbox),
            exempt=True,
            instructions=self._instructions,
        )

    def _instructions(self, agent: Agent) -> str:
        return "" if self._mode(agent) == "native" else f"```python\n{self.sdk(agent)}```"

    def _visible(self, agent: Agent | str | None) -> list[Tool]:
        """Return the visible tools that the agent's programs can call."""
        with self._runtime.batch():
            tools = [tool for tool in self._runtime.tools(agent) if tool.name != RUN_CODE]
            if not tools:  # the agent may be disposed, and then `resolver` would raise
                return []
            resolver = self._runtime.resolver(agent)
            found = [resolver.resolve(tool.name) for tool in tools]
            return [each.tool for each in found if each and each.for_programs]

    def _mode(self, agent: Agent | None) -> Mode:
        if agent is None:
            return "both"
        mode = self._modes.get(agent, self._default_mode)
        return "native" if mode == "both" and not agent.has_programs else mode

    def _allows_direct_call(self, agent: Agent | None, name: str) -> bool:
        if name != RUN_CODE:
            return self._mode(agent) != "code"
        return self._mode(agent) != "native" and (agent is None or agent.has_programs)

    def _guard(self, call: ToolCall) -> str | None:
        if _comes_from_program(call):
            return "a program cannot start another." if call.name == RUN_CODE else None
        if self._allows_direct_call(call.agent, call.name):
            return None
        if call.name == RUN_CODE:
            return "call tools directly instead."
        return f"use {RUN_CODE}, with `await tools[{call.name!r}](...)` in the program."

    async def _run(self, sandbox: Sandbox, call: ToolCall) -> ToolResult:
        """Run a program, and append the stubs of any tools that it unlocked to the result."""
        runtime, agent = self._runtime, call.agent
        known = {tool.name for tool in self._visible(agent)}

        async def call_tool(name: str, arguments: Any) -> ToolResult:
            result = await runtime.execute(name, arguments, agent, in_program=True)
            if result.error_code == "invalid_arguments":
                known.discard(name)  # send the stub again, as the model may no longer have it
            return result

        def stub(name: str) -> str:
            tool = runtime.get(name, agent)
            return stubs([tool]) if tool else f"No tool named {name!r} is loaded."

        program = Program(call.arguments["code"], self._limits, call_tool, stub)
        result = await program.run(sandbox, call)
        new = [tool for tool in self._visible(agent) if tool.name not in known]
        if not new:
            return result
        names = json.dumps([tool.name for tool in new])
        text = (
            f"{result.text}\n\nAlso in `tools`:\n```python\n{stubs(new)}\n```\nNow loaded: {names}"
        )
        return ToolResult(value=result.value, text=text, error_code=result.error_code)


def _comes_from_program(call: ToolCall) -> bool:
    """Return whether a program of the same agent made the call, directly or through a tool."""
    each: ToolCall | None = call
    while each and each.agent is call.agent:
        if each.in_program:
            return True
        each = each.parent
    return False


def _checked(mode: Mode) -> Mode:
    if mode not in get_args(Mode):
        raise ValueError(f"The mode must be 'native', 'code' or 'both', not {mode!r}.")
    return mode
