"""Runs one program in the sandbox, and makes its tool calls.

The sandbox (Monty) suspends whenever the program needs something from outside. For a tool call,
`Program` starts a task and resumes the sandbox with a future, so calls can run concurrently. When
the program has to wait for futures, it is resumed as soon as one of the tasks finishes.
"""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import pydantic_monty as monty

from palette.code_mode.limits import Limits
from palette.code_mode.sandbox import Sandbox, Worker
from palette.code_mode.values import encode
from palette.runtime import ToolCall, ToolResult

MAX_ARGUMENT_CHARS = 5_000_000

# The sandbox does not support __getattr__, so every attribute name in the program's source is set
# on `tools` in advance. Whether a name is a tool is decided only when it is called, so a program
# can call a tool that it has just found with a search.
_PRELUDE = """
class _Tools:
    def __getitem__(self, name):
        async def call(arguments={}, /, *extra, **more):
            if extra or not isinstance(arguments, dict):
                raise TypeError("a tool takes keyword arguments, as in tools.name(arg=value)")
            return await _call_tool(str(name), {**arguments, **more})
        return call
tools = _Tools()
for _name in _attributes:
    setattr(tools, _name, tools[_name])
_getattr = getattr
def getattr(owner, name, *default):
    return tools[name] if owner is tools else _getattr(owner, name, *default)
def help(name):
    print(_stub(str(name)))
"""
_PRELUDE_FILE = "<python-input-0>"
_ATTRIBUTES = re.compile(r"\.\s*(?!__)([^\W\d]\w*)").findall
_FRAMES_SHOWN = 5
_NO_IMAGES = "(An image, which a program cannot receive. Call the tool directly to see it.)"


class _Stopped(Exception):
    """The program broke a rule that this module enforces, rather than the sandbox."""


class Program:
    """One execution of a model's program."""

    def __init__(
        self,
        code: str,
        limits: Limits,
        call_tool: Callable[[str, Any], Awaitable[ToolResult]],
        stub: Callable[[str], str],
    ) -> None:
        self._code = code
        self._limits = limits
        self._call_tool = call_tool
        self._stub = stub
        self._printed = ""
        self._calls = 0
        self._in_flight: dict[int, asyncio.Task[monty.ExternalSettledResult]] = {}

    async def run(self, sandbox: Sandbox, call: ToolCall) -> ToolResult:
        """Run the program and return its result. Only cancellation raises.

        However the program ends, its unfinished tool calls are cancelled and awaited.
        """
        limits = self._limits
        try:
            async with asyncio.timeout(limits.wall_seconds), sandbox.worker(call) as worker:
                output = await self._step_through(worker)
                if isinstance(output, str) and output.startswith("<coroutine object "):
                    raise _Stopped("its last call has no `await`, so it never ran.")
                encoded = await worker.run(encode, output, limits.output_chars)
                return self._success(encoded, output)
        except TimeoutError:
            text = f"The program was stopped after {limits.wall_seconds:g} s."
            return ToolResult.error("timeout", self._report(text))
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            timed_out = isinstance(error.exception(), TimeoutError)
            return ToolResult.error(
                "timeout" if timed_out else "failed", self._report(_trace(error))
            )
        except monty.MontyError as error:
            return ToolResult.error("failed", self._report(f"The sandbox failed: {error}"))
        except (_Stopped, ValueError) as error:
            return ToolResult.error("failed", self._report(f"The program was stopped: {error}"))
        finally:
            for task in self._in_flight.values():
                task.cancel()
            await asyncio.gather(*self._in_flight.values(), return_exceptions=True)

    async def _step_through(self, worker: Worker) -> Any:
        """Resume the sandbox after each suspension, and return the program's final value."""

        def start() -> monty.SyncSnapshot:
            worker.session.feed_run(_PRELUDE, inputs={"_attributes": {*_ATTRIBUTES(self._code)}})
            return worker.session.feed_start(self._code, print_callback=self._print)

        state = await worker.run(start)
        while not isinstance(state, monty.MontyComplete):
            if isinstance(state, monty.FutureSnapshot):
                state = await worker.run(state.resume, await self._settled(state.pending_call_ids))
                continue
            answer = None
            if isinstance(state, monty.FunctionSnapshot):
                answer = await self._answer(state, worker)
            if answer:
                state = await worker.run(state.resume, answer)
            else:  # files, imports, the environment and undefined names: all are refused
                state = await worker.run(state.resume_auto)
        return state.output

    async def _answer(
        self, request: monty.FunctionSnapshot, worker: Worker
    ) -> monty.ExternalResult | None:
        """Answer the sandbox's call of an outside function, or return None if none is offered."""
        match request.function_name, request.args:
            case "_call_tool", (str(name), arguments):
                self._calls += 1
                if self._calls > self._limits.calls:
                    raise _Stopped(f"it made over {self._limits.calls} tool calls.")
                try:
                    text = await worker.run(encode, arguments, MAX_ARGUMENT_CHARS)
                    if len(text) > MAX_ARGUMENT_CHARS:
                        raise ValueError(f"they are over {MAX_ARGUMENT_CHARS:,} characters")
                except ValueError as error:
                    return {"exception": RuntimeError(f"invalid_arguments: {error}")}
                return self._start(request.call_id, self._call(name, json.loads(text)))
            case "_stub", (str(name),):
                return {"return_value": self._stub(name)}
            case "asyncio.sleep", (float(seconds), *_):
                return self._start(request.call_id, _sleep(seconds))
            case "time.sleep", (float(seconds),):
                return await _sleep(seconds)
        return None

    def _start(
        self, id: int, work: Coroutine[Any, Any, monty.ExternalSettledResult]
    ) -> monty.ExternalFuture:
        self._in_flight[id] = asyncio.create_task(work)
        return {"future": ...}

    async def _settled(self, ids: list[int]) -> dict[int, monty.ExternalSettledResult]:
        """Wait until at least one of these calls finishes, and return the finished results."""
        await asyncio.wait([self._in_flight[id] for id in ids], return_when="FIRST_COMPLETED")
        return {id: self._in_flight.pop(id).result() for id in ids if self._in_flight[id].done()}

    async def _call(self, name: str, arguments: Any) -> monty.ExternalSettledResult:
        result = await self._call_tool(name, arguments)
        if result.pending:
            text = (
                f"denied: {name!r} needs approval, which a program cannot wait for. "
                f"Call the tool directly. {result.pending.reason}"
            )
            return {"exception": RuntimeError(text)}
        if result.is_error:
            return {"exception": RuntimeError(f"{result.error_code}: {result.text}")}
        if result.value is not None:
            return {"return_value": result.value}
        if result.text:
            return {"return_value": result.text}
        has_image = any(part.type == "image" for part in result.content)
        return {"return_value": _NO_IMAGES if has_image else None}

    def _print(self, stream: str, text: str) -> None:
        # Keep one character more than the limit, so that `_report` can tell that output was cut.
        self._printed += text[: self._limits.output_chars + 1 - len(self._printed)]

    def _success(self, encoded: str, output: Any) -> ToolResult:
        is_complete = len(encoded) <= self._limits.output_chars
        if output is None:
            shown = ""
        elif isinstance(output, str):
            shown = output
        else:
            shown = encoded
        text = self._report(shown) or "The program printed nothing and has no value."
        return ToolResult(value=json.loads(encoded) if is_complete else None, text=text)

    def _report(self, ending: str) -> str:
        """Join the printed output and `ending`, each cut to the output limit."""
        limit = self._limits.output_chars
        parts = [
            text if len(text) <= limit else f"{text[:limit]}… (cut at {limit:,} characters)"
            for text in (self._printed, ending)
        ]
        return "\n".join(part.rstrip("\n") for part in parts if part)


async def _sleep(seconds: float) -> monty.ExternalSettledResult:
    await asyncio.sleep(seconds)
    return {"return_value": None}


def _trace(error: monty.MontyRuntimeError | monty.MontySyntaxError) -> str:
    frames = [frame for frame in error.traceback() if frame.filename != _PRELUDE_FILE]
    lines = [f"line {f.line}: {(f.source_line or '').strip()[:200]}" for f in frames]
    return "\n".join([*lines[-_FRAMES_SHOWN:], error.display("type-msg")])
