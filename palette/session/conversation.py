"""The requests and the single calls of one conversation, below the public `Session`.

`Prompt` decides which tools each request declares. `resolve_call` finds the real call behind the
model's original call, which may use `tool_call` or an encoded name. `Results` prepares each result
for the model. This library's provider formats, adapters and gateway use this class directly.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from palette.manager import TOOL_SEARCH, Briefing, Palette
from palette.runtime import (
    Agent,
    Handler,
    OnProgress,
    Pause,
    Pending,
    Resumed,
    Tool,
    ToolResult,
    ToolSchema,
    announce_request,
    new_call_id,
)
from palette.session.calls import Call, ResolvedCall, parse_arguments, unwrap
from palette.session.content import text_of, with_text
from palette.session.listing import DeferredSchema, Listing
from palette.session.long_results import LongResults
from palette.session.names import TOOL_CALL
from palette.session.prompt import Prompt
from palette.session.results import Results
from palette.session.small_model import search_ahead
from palette.session.state import State


class Conversation:
    """What one agent's model has been shown, and the calls that it makes."""

    def __init__(self, palette: Palette, agent: Agent, listing: Listing) -> None:
        self.agent = agent
        self._palette, self._runtime = palette, palette.runtime
        self._prompt = Prompt(palette, agent, listing)
        self._briefing = Briefing(palette, agent)
        self._searched_message = ""
        self._results = Results(palette, agent, self._prompt)

    @property
    def instructions(self) -> str:
        return self._prompt.open().instructions

    def schemas(self, message: str = "") -> list[ToolSchema]:
        """Return what `Session.schemas` does, for a caller that announces the request itself."""
        self.open(message)
        self._prompt.mark_list_read()
        return [
            type(s)(
                name=s.name, description=s.description, parameters=to_jsonable_python(s.parameters)
            )
            for s in self._prompt.listed().values()
        ]

    def announce_request(self, tools: Sequence[ToolSchema], messages: Sequence[Any] = ()) -> None:
        """Tell a trace what is about to be sent. Without `messages`, they count as unknown."""

        def parts() -> tuple[list[ToolSchema], list[str], Sequence[Any] | None]:
            # A provider keeps a deferred definition out of the prompt.
            in_prompt = [each for each in tools if not isinstance(each, DeferredSchema)]
            return in_prompt, [self.instructions], messages or None

        announce_request(self._runtime, self.agent, parts)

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
        """Run a resolved call, as `Session.call` does.

        `handler` and `resumed` go to `ToolRuntime.execute`.
        With `whole`, a long result is not cut. The caller must later pass its text to `shorten`.
        Without `has_news`, the result announces no change to the tools.
        """
        self._prompt.open()
        if call.refusal:
            return call.refusal
        tool = self.tool_of(call)
        is_vouched_for = approved or resumed or (tool and (tool.is_read_only or tool.external))
        if tool and not is_vouched_for and self._prompt.changes.is_unread(tool):
            return self._results.after_change(tool)
        id = call.sent.id or (approved.id if isinstance(approved, Pending) else new_call_id())
        with self._results.tracking_known_tools(call) as known:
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
        result = self._results.for_model(call, tool, result)
        if call.name != TOOL_SEARCH and self._results.is_long(tool, text_of(result)):
            result = self._as_one_text(result) if whole else self._results.cut(result, id)
        if tool and tool.external and not isinstance(result.value, str):
            return result  # text cannot be appended to an object that a framework tool returned
        # `tool_search` and `run_code` report their own unlocks.
        if tool and not (tool.exempt and tool.instructions):
            result = self._results.with_new_tools(result, known)
        return self._results.with_news(result) if has_news else result

    def shorten(self, name: str, id: str, text: str) -> str:
        """Return the text of a result from `run(whole=True)`, cut if it is too long."""
        with self._runtime.batch():
            tool = self.agent.alive and self._runtime.resolver(self.agent).nearest(name)[0]
            may_cut = name == TOOL_CALL or (tool and name != TOOL_SEARCH)
            if may_cut and self._results.is_long(tool or None, text):
                return self._results.cut_in_history(text, id)
        return text

    def recount_images(self, images: Iterable[str]) -> None:
        """Count only these images, in base64, against the limits of a request."""
        self._results.images.recount(images)

    def forget_long_results(self) -> None:
        """Drop the texts that `shorten` stored, because a hook may have edited the history."""
        if long_results := LongResults.of(self.agent):
            long_results.clear()

    async def ask_guards(self, call: ResolvedCall) -> Pending | None:
        """Return the approval request for a resolved call, or None. See `Session.pending`."""
        if call.refusal:
            return None
        check = partial(self._runtime.check, call.name, call.arguments, self.agent, id=call.sent.id)
        refusal = await check()
        if refusal and refusal.pending:
            refusal = await check(wrappers=True)
        return refusal.pending if refusal else None

    def _as_one_text(self, result: ToolResult) -> ToolResult:
        self._results.long_results().count += 1  # the next request needs `tool_result`
        return with_text(result, text_of(result))

    def cut_texts(self) -> dict[str, str]:
        long_results = LongResults.of(self.agent)
        return long_results.texts() if long_results else {}

    def snapshot(self) -> State:
        state = self._prompt.snapshot()
        if long_results := LongResults.of(self.agent):
            state.cut, state.cut_count = [*long_results.call_ids], long_results.count
        return state

    def restore(self, state: State) -> None:
        self._prompt.restore(state)
        if (state.cut or state.cut_count) and not LongResults.of(self.agent):
            self._results.long_results().resume(state.cut, state.cut_count)
        if state.turn.cut_texts:
            self._results.long_results().restore(state.turn.cut_texts)
