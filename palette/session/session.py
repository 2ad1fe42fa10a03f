"""One conversation of one agent.

A session stands between a model and the runtime, and joins four parts. `Prompt` decides which tools
each request declares. `resolve_call` finds the real call behind the model's original call, which
may use `tool_call` or an encoded name. `Turn` runs the calls of one model reply, and pauses for
approvals. `Replies` prepares each result for the model. `state()` captures the state of these
parts, so that another agent in another process can resume the conversation.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

from pydantic_core import to_jsonable_python

from palette.manager import TOOL_SEARCH, Briefing, Palette
from palette.runtime import (
    Agent,
    Handler,
    Ledger,
    OnProgress,
    Pause,
    Pending,
    Resumed,
    Tool,
    ToolResult,
    ToolSchema,
    new_call_id,
    run_blocking,
    with_unused_id,
)
from palette.session.calls import Call, ResolvedCall, parse_arguments, unwrap
from palette.session.content import text_of, with_text
from palette.session.listing import Fixed, Growing, Listing
from palette.session.long_results import LongResults
from palette.session.names import TOOL_CALL
from palette.session.prompt import Prompt
from palette.session.replies import Replies
from palette.session.schemas import PROVIDERS, Provider
from palette.session.small_model import ForSmallModel, search_ahead
from palette.session.state import State, read_state
from palette.session.turn import Approvals, Render, Turn, TurnState, as_text, state_for

logger = logging.getLogger("palette")

_warned: WeakSet[Palette] = WeakSet()


class Session:
    """One conversation: what its requests declare, its calls, and the state to store.

    Args:
        palette: The palette.
        agent: A living agent, or its id. The session does not dispose it.
        fixed: Never change the tool list, which preserves the prompt cache. Tools that a search
            finds are then described as text, and the model calls them through `tool_call`.
        state: The dict that `state()` returned, to resume a conversation in any process.
        small_model: For a model that cannot drive a search. The list grows, there is no catalog,
            and the search takes only a query. Pass each message of the user to `schemas`.
        listing: The strategy by which tools reach the model. It overrides `fixed`, and is for this
            library's provider formats.

    Attributes:
        agent: The agent.

    Raises:
        ValueError: The agent is not alive, the state is damaged or of an unknown version, or it
            waits for an approval that was requested under another tenant.
    """

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        fixed: bool = False,
        state: Mapping[str, Any] | None = None,
        *,
        small_model: bool = False,
        listing: Listing | None = None,
    ) -> None:
        self.agent = palette.runtime.agents.require(agent)
        self._palette, self._runtime = palette, palette.runtime
        self._prompt = Prompt(palette, self.agent, listing or listing_for(fixed, small_model))
        self._briefing = Briefing(palette, self.agent)
        self._searched_message = ""
        self._replies = Replies(palette, self.agent, self._prompt)
        self._turn = TurnState()
        self._request_ids: dict[str, None] = {}
        if not palette.loaded:
            _warn_once(palette)
        if state is not None:
            self._restore(read_state(state))

    @property
    def instructions(self) -> str:
        """Text for the system prompt: the catalog and any Code Mode stubs. It never changes."""
        return self._prompt.open().instructions

    def schemas(self, message: str = "") -> list[ToolSchema]:
        """Return the tools of the next request, with provider-safe names and schemas.

        Args:
            message: The user's latest message. With `small_model`, it is searched first, once.
        """
        self.open(message)
        self._prompt.mark_list_read()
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
            call, which `call` would refuse, is returned unchanged.
        """
        call = self.resolve_call(Call(None, name, arguments))
        if call.refusal:
            return name, arguments
        tool = self.tool_of(call)
        if tool is None or tool.external:  # a framework coerces its tools' arguments itself
            return call.name, call.arguments
        return call.name, tool.read(call.arguments)

    def real_name(self, name: str, arguments: Any) -> str:
        """Return the name that `resolve` would, without the cost of coercing the arguments."""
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
            approved: The result's `pending`, once someone has approved that request.
            on_progress: Called with `done`, `total` and `message`, on the handler's thread.

        Returns:
            A result whose `text` and `content` are ready for the model, unless it is `pending`.
            Only the caller's cancellation raises.
        """
        result = await self.run(self.resolve_call(Call(id, name, arguments)), approved, on_progress)
        if isinstance(result.exception, Pause):
            logger.warning("%r raised Pause, which only Session.answer can pass on.", name)
        if result.pending is None:
            return result
        pending = with_unused_id(result.pending, self._request_ids)
        return result.model_copy(update={"pending": pending})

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
        """Run all the calls of one turn: searches first, and then the others concurrently.

        A call runs alone if its tool `makes_changes`: it waits for the earlier calls, and the
        later calls wait for it.

        Args:
            calls: The id, name and arguments of each, as the model gave them.
            approvals: Maps the id of each pending call to True, or to the reason for refusing it.
            render: Turns a call and its result into a list of JSON dicts, which `state()` keeps
                while the turn waits. By default that is one dict, of `id`, `text` and `is_error`.

        Returns:
            What `render` gave, in the order of the calls.

        Raises:
            ApprovalNeeded: Some calls need approval. Store `state()`, then repeat the same calls.
            ValueError: Another runtime asked for an approval, and there is no `spend_approval`.
                Nothing has changed then.
        """
        sent, approvals = [Call(*each) for each in calls], approvals or {}
        self._turn = state_for(sent, approvals, self._turn)
        cut_before = self._cut_texts().keys() - self._turn.cut_texts
        try:
            results = await Turn(self, self._palette, sent, self._turn, self._ledger(), render).run(
                approvals
            )
        except BaseException:
            texts = self._cut_texts().items()
            self._turn.cut_texts = {id: text for id, text in texts if id not in cut_before}
            raise
        self._turn = TurnState()
        return results

    async def pending(self, name: str, arguments: Any, id: str | None = None) -> Pending | None:
        """Ask the guards about a call, for a framework that must know of a pause beforehand.

        It takes the arguments of `call`, and runs no handler. If a guard asks, the call goes
        through the wrappers too, so that what is shown has the arguments that would run.

        Returns:
            The approval request that `call` would return, or None.
        """
        pending = await self.ask_guards(self.resolve_call(Call(id, name, arguments)))
        return pending and with_unused_id(pending, self._request_ids)

    def state(self) -> dict[str, Any]:
        """Return a versioned JSON dict from which a new session can resume this one.

        The new session has the same unlocks, except for tools that are forbidden to its agent.
        While the tools and settings are unchanged, its requests are also byte-for-byte the same.

        Raises:
            ValueError: The agent is disposed, so its unlocks are gone.
        """
        if not self.agent.alive:
            raise ValueError(f"Agent {self.agent.id!r} is disposed. Call state() before that.")
        with self._runtime.batch():
            state = self._prompt.snapshot()
            if long_results := LongResults.of(self.agent):
                state.cut, state.cut_count = [*long_results.call_ids], long_results.count
            state.turn, state.request_ids = self._turn, [*self._request_ids]
            return state.dump()

    # The methods below are for this library's provider formats, adapters and gateway, which resolve
    # a call once and then pass the `ResolvedCall` on.

    def open(self, message: str = "") -> None:
        """Fix the prefix of the requests, and search a small model's new message."""
        self._prompt.open()
        is_new = message and message != self._searched_message
        if is_new and self._prompt.is_for_small_model and self._palette.loaded and self.agent.alive:
            self._searched_message = message
            search_ahead(self._palette, self.agent, message)

    def resolve_call(self, sent: Call) -> ResolvedCall:
        """Return the real call behind the model's original call."""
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
        decode = self._prompt.translator.decode
        call = ResolvedCall(sent, *decode(name, arguments), sent.refusal)
        if sent.name == TOOL_CALL and self._runtime.get(call.name, self.agent) is None:
            meant = self._briefing.tool_meant_by(call.name)
            return ResolvedCall(sent, *decode(meant, arguments), sent.refusal)
        return call

    def wire_name(self, name: str) -> str:
        """Return the name under which the model sees a tool."""
        return self._prompt.translator.wire_name(name)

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
        resumed: Resumed | None = None,
        has_news: bool = True,
    ) -> ToolResult:
        """Run a resolved call, as `call` does. `handler` and `resumed` go to `ToolRuntime.execute`.

        With `whole`, a long result is not cut. The caller must later pass its text to `shorten`.
        Without `has_news`, the result announces no change to the tools.
        """
        self._prompt.open()
        if call.refusal:
            return call.refusal
        tool = self.tool_of(call)
        is_vouched_for = approved or resumed or (tool and (tool.is_read_only or tool.external))
        if tool and not is_vouched_for and self._prompt.changes.is_unread(tool):
            return self._replies.after_change(tool)
        id = call.sent.id or (approved.id if isinstance(approved, Pending) else new_call_id())
        with self._replies.tracking_known_tools(call) as known:
            result = await self._runtime.execute(
                call.name,
                call.arguments,
                self.agent,
                id=id,
                approved=approved,
                on_progress=on_progress,
                handler=handler,
                resumed=resumed,
            )
        if result.pending or isinstance(result.exception, Pause):
            return result
        result = self._replies.for_model(call, tool, result)
        if call.name != TOOL_SEARCH and self._replies.is_long(tool, text_of(result)):
            result = self._as_one_text(result) if whole else self._replies.cut(result, id)
        if tool and tool.external and not isinstance(result.value, str):
            return result  # text cannot be appended to an object that a framework tool returned
        # `tool_search` and `run_code` report their own unlocks.
        if tool and not (tool.exempt and tool.instructions):
            result = self._replies.with_new_tools(result, known)
        return self._replies.with_news(result) if has_news else result

    def shorten(self, name: str, id: str, text: str) -> str:
        """Return the text of a result from `run(whole=True)`, cut if it is too long."""
        with self._runtime.batch():
            tool = self.agent.alive and self._runtime.resolver(self.agent).nearest(name)[0]
            may_cut = name == TOOL_CALL or (tool and name != TOOL_SEARCH)
            if may_cut and self._replies.is_long(tool or None, text):
                return self._replies.cut_in_history(text, id)
        return text

    def recount_images(self, images: Iterable[str]) -> None:
        """Count only these images, in base64, against the limits of a request."""
        self._replies.images.recount(images)

    def forget_long_results(self) -> None:
        """Drop the texts that `shorten` stored, because a hook may have edited the history."""
        if long_results := LongResults.of(self.agent):
            long_results.clear()

    async def ask_guards(self, call: ResolvedCall) -> Pending | None:
        """Return the approval request for a resolved call, or None. See `pending`."""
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

    def _cut_texts(self) -> dict[str, str]:
        long_results = LongResults.of(self.agent)
        return long_results.texts() if long_results else {}

    def _ledger(self) -> Ledger:
        return Ledger(self.agent, self._turn.calls, self._request_ids)

    def _restore(self, state: State) -> None:
        with self._runtime.batch():
            self._turn, self._request_ids = state.turn, dict.fromkeys(state.request_ids)
            self._ledger().check_tenant()
            self._prompt.restore(state)
            if (state.cut or state.cut_count) and not LongResults.of(self.agent):
                self._replies.long_results().resume(state.cut, state.cut_count)
            if state.turn.cut_texts:
                self._replies.long_results().restore(state.turn.cut_texts)


def listing_for(
    fixed: bool, small_model: bool, providers: tuple[Provider, ...] = PROVIDERS
) -> Listing:
    if fixed and small_model:
        raise ValueError("small_model=True needs a list that grows. Leave fixed= out.")
    return (Fixed if fixed else ForSmallModel if small_model else Growing)(providers)


def _warn_once(palette: Palette) -> None:
    if palette not in _warned:
        _warned.add(palette)
        logger.warning("The palette is not loaded, so every tool is declared. Call load().")
