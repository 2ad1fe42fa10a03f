"""One conversation of one agent.

A session stands between a model and the runtime, and joins four parts. Its `Prompt` says what each
request declares. `resolve_call` finds the real call behind what the model sent. A `Turn` runs the
calls of one reply, and waits for their approval. `Replies` words each result for the model. All
that they know can be stored, and taken up by another agent in another process.
"""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

from pydantic_core import to_jsonable_python

from palette.manager import TOOL_SEARCH, Palette
from palette.runtime import (
    Agent,
    Handler,
    OnProgress,
    Pending,
    Tool,
    ToolResult,
    ToolSchema,
    new_call_id,
    run_blocking,
    tenant_mismatch,
)
from palette.session.calls import Call, ResolvedCall, parse_arguments, unwrap
from palette.session.content import text_of, with_text
from palette.session.listing import Fixed, Growing, Listing
from palette.session.long_results import LongResults
from palette.session.names import TOOL_CALL
from palette.session.prompt import Prompt
from palette.session.replies import Replies
from palette.session.state import State, read_state
from palette.session.turn import Approvals, Render, Turn, TurnState, as_text, state_for

logger = logging.getLogger("palette")

_warned: WeakSet[Palette] = WeakSet()


class Session:
    """One conversation: what its requests declare, its calls, and the state to store.

    Args:
        palette: The palette.
        agent: A living agent, or its id. The session does not dispose it.
        fixed: Never change the list of tools. What a search finds comes as text, and is called
            through `tool_call`. This keeps the prompt cache.
        state: What `state()` returned, to go on with a conversation from anywhere.
        listing: For this library's own formats: how tools reach the model, in place of `fixed`.

    Attributes:
        agent: The agent.

    Raises:
        ValueError: The agent is not alive, the state is damaged or of an unknown version, or it
            waits for an approval that was asked under another tenant.
    """

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        fixed: bool = False,
        state: Mapping[str, Any] | None = None,
        *,
        listing: Listing | None = None,
    ) -> None:
        self.agent = palette.runtime.agents.require(agent)
        self._palette, self._runtime = palette, palette.runtime
        self._prompt = Prompt(palette, self.agent, listing or (Fixed() if fixed else Growing()))
        self._replies = Replies(palette, self.agent, self._prompt)
        self._turn = TurnState()
        if not palette.loaded:
            _warn_once(palette)
        if state is not None:
            self._restore(read_state(state))

    @property
    def instructions(self) -> str:
        """For the system prompt: the catalog, and the SDK in Code Mode. It never changes."""
        return self._prompt.open().instructions

    def schemas(self) -> list[ToolSchema]:
        """Return the tools of the next request, in names and schemas that any provider takes."""
        return [
            type(s)(
                name=s.name, description=s.description, parameters=to_jsonable_python(s.parameters)
            )
            for s in self._prompt.listed().values()
        ]

    def resolve(self, name: str, arguments: Any) -> tuple[str, Any]:
        """Find the real call behind `tool_call` or an encoded name, for your own policy.

        Args:
            name: As the model gave it.
            arguments: A JSON object, or JSON text that holds one.

        Returns:
            The tool's registered name, and the arguments that its handler would get. A malformed
            call, which `call` refuses, comes back as it is.
        """
        call = self.resolve_call(Call(None, name, arguments))
        if call.refusal:
            return name, arguments
        tool = self.tool_of(call)
        if tool is None or tool.external:  # a framework reads its own tools' arguments
            return call.name, call.arguments
        return call.name, tool.read(call.arguments)

    def real_name(self, name: str, arguments: Any) -> str:
        """Return the name that `resolve` would, without the cost of reading the arguments."""
        return self.resolve_call(Call(None, name, arguments)).name

    async def call(
        self,
        name: str,
        arguments: Any = None,
        id: str | None = None,
        approved: bool | Pending = False,
        on_progress: OnProgress | None = None,
    ) -> ToolResult:
        """Run a call as the model made it.

        Args:
            name: As the model gave it.
            arguments: A JSON object, or JSON text that holds one.
            id: The provider's id for the call.
            approved: The `pending` of this call once someone has approved it.
            on_progress: Called with `done`, `total` and `message`, on the handler's thread.

        Returns:
            A result whose `text` and `content` are ready for the model, unless it is `pending`.
            Only the caller's cancellation raises.
        """
        return await self.run(self.resolve_call(Call(id, name, arguments)), approved, on_progress)

    def call_sync(
        self,
        name: str,
        arguments: Any = None,
        id: str | None = None,
        approved: bool | Pending = False,
        on_progress: OnProgress | None = None,
    ) -> ToolResult:
        """Do what `call` does, from sync code. It also works inside a running event loop."""
        return run_blocking(self.call(name, arguments, id, approved, on_progress))

    async def answer(
        self,
        calls: Sequence[tuple[str | None, str, Any] | Call],
        approvals: Approvals | None = None,
        render: Render = as_text,
    ) -> list[dict[str, Any]]:
        """Run all the calls of one turn: searches first, and then the others side by side.

        A tool whose annotations say that it makes changes waits for the calls before it, and the
        calls after it wait for it.

        Args:
            calls: The id, name and arguments of each, as the model gave them.
            approvals: From the id of each pending call to True, or to the reason for refusing it.
            render: Turns a call and its result into a list of JSON dicts, which `state()` keeps
                while the turn waits. By default that is one dict, of `id`, `text` and `is_error`.

        Returns:
            What `render` gave, in the order of the calls.

        Raises:
            ApprovalNeeded: Some calls wait. Store `state()`, and pass the same calls again.
        """
        sent, approvals = [Call(*each) for each in calls], approvals or {}
        self._turn = state_for(sent, approvals, self._turn)
        results = await Turn(self, sent, self._turn, render).run(approvals)
        self._turn = TurnState()
        return results

    async def pending(self, name: str, arguments: Any, id: str | None = None) -> Pending | None:
        """Ask the guards about a call, for a framework that must know of a pause beforehand.

        It takes the arguments of `call`, and runs no handler. If a guard asks, the call goes
        through the wrappers too, so that what is shown has the arguments that would run.

        Returns:
            What `call` would ask approval for, or None.
        """
        return await self.ask_guards(self.resolve_call(Call(id, name, arguments)))

    def state(self) -> dict[str, Any]:
        """Return a small, versioned JSON dict, with which a new session goes on from here.

        That session has the same unlocks, except those that its agent is forbidden. While the
        tools and settings are unchanged, it also makes the same request to the byte.

        Raises:
            ValueError: The agent is disposed, and its unlocks with it.
        """
        if not self.agent.alive:
            raise ValueError(f"Agent {self.agent.id!r} is disposed. Call state() before that.")
        with self._runtime.batch():
            state = self._prompt.snapshot()
            if long_results := LongResults.of(self.agent):
                state.cut, state.cut_count = [*long_results.call_ids], long_results.count
            state.turn = self._turn
            return state.dump()

    # For the library's own formats, adapters and gateway, which resolve a call once and pass it on.

    def resolve_call(self, sent: Call) -> ResolvedCall:
        """Find the real call behind what the model sent."""
        if sent.name == TOOL_CALL and TOOL_CALL not in self._prompt.listed():
            text = f"Unknown tool {TOOL_CALL!r}. Call the tools in your list directly."
            refusal = ToolResult.error("unknown_tool", text)
            return ResolvedCall(sent, sent.name, {}, sent.refusal or refusal)
        try:
            if sent.name == TOOL_CALL:
                name, arguments = unwrap(sent.arguments)
            else:
                name, arguments = sent.name, parse_arguments(sent.arguments)
        except ValueError as error:
            refusal = ToolResult.error("invalid_arguments", str(error))
            return ResolvedCall(sent, sent.name, {}, sent.refusal or refusal)
        return ResolvedCall(sent, *self._prompt.translator.decode(name, arguments), sent.refusal)

    def tool_of(self, call: ResolvedCall) -> Tool | None:
        """Return the tool that a call would run, or None if it would run nothing."""
        return None if call.refusal else self._runtime.get(call.name, self.agent)

    async def run(
        self,
        call: ResolvedCall,
        approved: bool | Pending = False,
        on_progress: OnProgress | None = None,
        handler: Handler | None = None,
        whole: bool = False,
    ) -> ToolResult:
        """Do what `call` does, for a resolved call. `handler` is that of `ToolRuntime.execute`.

        With `whole`, a long result is not cut. The caller then passes it to `shorten`.
        """
        self._prompt.open()
        if call.refusal:
            return call.refusal
        tool = self.tool_of(call)
        id = call.sent.id or (approved.id if isinstance(approved, Pending) else new_call_id())
        with self._replies.during(call) as known:
            result = await self._runtime.execute(
                call.name,
                call.arguments,
                self.agent,
                id=id,
                approved=approved,
                on_progress=on_progress,
                handler=handler,
            )
        result = self._replies.word(call, tool, result)
        if call.name != TOOL_SEARCH and self._replies.is_long(tool, text_of(result)):
            result = self._as_one_text(result) if whole else self._replies.cut(result, id)
        if tool is None or (tool.exempt and tool.instructions):
            return result  # `tool_search` and `run_code` tell of their own unlocks
        has_room = not tool.external or isinstance(result.value, str)  # an object takes no text
        return self._replies.with_new_tools(result, known) if has_room else result

    def shorten(self, name: str, id: str, text: str) -> str:
        """Return the text of a `whole` result as the model is to get it."""
        with self._runtime.batch():
            tool = self.agent.alive and self._runtime.resolver(self.agent).nearest(name)[0]
            is_ours = name == TOOL_CALL or (tool and name != TOOL_SEARCH)
            if is_ours and self._replies.is_long(tool or None, text):
                return self._replies.cut_in_history(text, id)
        return text

    def forget_long_results(self) -> None:
        """Drop the texts that `shorten` has kept, as a hook may have edited the history since."""
        if long_results := LongResults.of(self.agent):
            long_results.clear()

    async def ask_guards(self, call: ResolvedCall) -> Pending | None:
        """Do what `pending` does, for a resolved call."""
        if call.refusal:
            return None
        check = partial(self._runtime.check, call.name, call.arguments, self.agent, id=call.sent.id)
        refusal = await check()
        if refusal and refusal.pending:
            refusal = await check(wrappers=True)
        return refusal.pending if refusal else None

    def _as_one_text(self, result: ToolResult) -> ToolResult:
        self._replies.long_results().count += 1  # the next request needs `tool_result`
        return with_text(result, text_of(result))

    def _restore(self, state: State) -> None:
        with self._runtime.batch():
            resolver = self._runtime.resolver(self.agent)
            for shown in state.turn.asked.values():
                if mismatch := tenant_mismatch(shown, resolver):
                    raise ValueError(f"This state cannot be resumed here. {mismatch}")
            self._prompt.restore(state)
            if (state.cut or state.cut_count) and not LongResults.of(self.agent):
                self._replies.long_results().resume(state.cut, state.cut_count)
            self._turn = state.turn


def _warn_once(palette: Palette) -> None:
    if palette not in _warned:
        _warned.add(palette)
        logger.warning("The palette is not loaded, so every tool is declared. Call load().")
