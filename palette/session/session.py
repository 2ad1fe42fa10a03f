"""One conversation of one agent.

A session stands between a model and the runtime. It fixes the start of every request on first use,
so that the prompt cache holds, and leaves the way that tools reach the model to a `Listing`. It
turns the model's calls into real ones, and their results into text of a bounded length. All that it
knows can be stored, and taken up by another agent in another process.
"""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from palette.manager import TOOL_SEARCH, Palette, SearchOutcome, SearchResult
from palette.runtime import (
    Agent,
    OnProgress,
    Pending,
    Tool,
    ToolResult,
    ToolSchema,
    new_call_id,
)
from palette.session import text
from palette.session.content import NO_OUTPUT
from palette.session.dispatch import parse_arguments, unwrap
from palette.session.listing import Fixed, Growing, Listing, PromptPrefix, undeclared
from palette.session.long_results import LongResults, text_of
from palette.session.names import TOOL_CALL, is_respelt, wire_name
from palette.session.state import State, read_state
from palette.session.translator import Listed, Translator
from palette.session.turn import Approvals, Call, Render, Turn, as_text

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
    ) -> None:
        self._start(palette, agent, Fixed() if fixed else Growing(), state)

    def _start(
        self,
        palette: Palette,
        agent: Agent | str,
        listing: Listing,
        state: Mapping[str, Any] | None,
    ) -> None:
        self.agent = palette.runtime.agents.require(agent)
        self._palette, self._runtime = palette, palette.runtime
        self._listing = listing
        self._translator = Translator(palette, self.agent, self._listing.providers)
        self._prefix: PromptPrefix | None = None
        self._turn = Turn()
        self._unlocked_at_start: list[str] = []
        self._order: list[str] = []
        self._delayed_unlocks: list[str] = []
        """Unlocks that wait for the palette to be loaded, or for a respelt name's tool."""
        if not palette.loaded:
            _warn_once(palette)
        if state is not None:
            self._restore(read_state(state))

    @property
    def instructions(self) -> str:
        """For the system prompt: the catalog, and the SDK in Code Mode. It never changes."""
        return self._open().instructions

    def schemas(self) -> list[ToolSchema]:
        """Return the tools of the next request, in names and schemas that any provider takes."""
        return [
            type(s)(
                name=s.name, description=s.description, parameters=to_jsonable_python(s.parameters)
            )
            for s in self._listed().values()
        ]

    def resolve(self, name: str, arguments: Any) -> tuple[str, Any]:
        """Find the real call behind `tool_call` or a respelt name, for your own policy.

        Args:
            name: As the model gave it.
            arguments: A JSON object, or JSON text that holds one.

        Returns:
            The tool's registered name, and the arguments that its handler would get. A malformed
            call, which `call` refuses, comes back as it is.
        """
        try:
            real, given = self._resolve(name, arguments)
        except ValueError:
            return name, arguments
        tool = self._runtime.get(real, self.agent)
        return real, tool.read(given) if tool and not tool.external else given

    def real_name(self, name: str, arguments: Any) -> str:
        """Return the name that `resolve` would, without the cost of reading the arguments."""
        try:
            return self._resolve(name, arguments)[0]
        except ValueError:
            return name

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
            approved: The `pending` of this call once someone has said yes to it.
            on_progress: Called with `done`, `total` and `message`, on the handler's thread.

        Returns:
            A result whose `text` and `content` are ready for the model, unless it is `pending`.
            Only the caller's cancellation raises.
        """
        self._open()  # before the call can unlock anything
        try:
            real, given = self._resolve(name, arguments)
        except _NotDeclared as error:
            return ToolResult.error("unknown_tool", str(error))
        except ValueError as error:
            return ToolResult.error("invalid_arguments", str(error))
        tool = self._runtime.get(real, self.agent)
        id = id or (approved.id if isinstance(approved, Pending) else new_call_id())
        result = await self.agent.execute(
            real, given, id=id, approved=approved, on_progress=on_progress
        )
        if real == TOOL_SEARCH:
            return self._search_reply(result)
        if tool and tool.external:  # its framework words its results
            return result
        if tool and result.error_code == "invalid_arguments":
            listed = self._listed()
            unseen = name == TOOL_CALL or undeclared(self._translator.declare([tool]), listed)
            if unseen and TOOL_CALL in listed:
                return text.with_line(result, text.schema_lines([tool]))
        if all(part.type == "text" and not part.text.strip() for part in result.content):
            return result.model_copy(update={"text": NO_OUTPUT.text, "content": (NO_OUTPUT,)})
        return (
            result if tool and isinstance(tool.handler, LongResults) else self._bounded(result, id)
        )

    async def answer(
        self,
        calls: Sequence[tuple[str | None, str, Any] | Call],
        approvals: Approvals | None = None,
        render: Render = as_text,
    ) -> list[dict[str, Any]]:
        """Run all the calls of one turn: searches first, and then the others side by side.

        Args:
            calls: The id, name and arguments of each, as the model gave them.
            approvals: From the id of each pending call to True, or to the reason for a no.
            render: Turns a call and its result into a list of JSON dicts, which `state()` keeps
                while the turn waits. By default that is one dict, of `id`, `text` and `is_error`.

        Returns:
            What `render` gave, in the order of the calls.

        Raises:
            ApprovalNeeded: Some calls wait. Store `state()`, and pass the same calls again.
        """
        return await self._turn.run(self, [Call(*each) for each in calls], approvals or {}, render)

    async def pending(self, name: str, arguments: Any, id: str | None = None) -> Pending | None:
        """Ask the guards about a call, for a framework that must know of a pause beforehand.

        It takes the arguments of `call`, and runs no handler. If a guard asks, the call goes
        through the wrappers too, so that what is shown has the arguments that would run.

        Returns:
            What `call` would ask approval for, or None.
        """
        try:
            real, given = self._resolve(name, arguments)
        except ValueError:
            return None
        check = partial(self._runtime.check, real, given, self.agent, id=id)
        if (refusal := await check()) and refusal.pending:
            refusal = await check(wrappers=True)
        return refusal.pending if refusal else None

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
            self._listed()
            held, long_results = self._palette.held(self.agent), LongResults.of(self.agent)
            # What it has for a descendant's sake would outlive that descendant if it were stored.
            unlocked = [*filter(set(held).__contains__, self._palette.unlocked(self.agent))]
            return State(
                unlocked=[*unlocked, *self._delayed_unlocks],
                unlocked_at_start=self._unlocked_at_start,
                last_used=[] if held == unlocked else held,
                order=self._order,
                cut=[*long_results.ids] if long_results else [],
                turn=self._turn,
            ).dump()

    def _open(self) -> PromptPrefix:
        """Return the start of every request, which is made on first use and then never changes."""
        with self._runtime.batch():
            if self._prefix is None:
                listed = self._listing.first(self._translator)
                requested = self._translator.declare(self._translator.requested())
                if long_results := LongResults.of(self.agent):  # an earlier session has added it
                    listed.pop(long_results.name, None)
                    requested.pop(long_results.name, None)
                guide = self._runtime.instructions(self.agent) if self.agent.alive else ""
                left_out = [name for name in requested if name not in listed]
                self._prefix = PromptPrefix(text.tool_guide(guide, left_out), listed)
                self._unlocked_at_start = self._palette.unlocked(self.agent)
            if self._delayed_unlocks:
                self._unlock(self._delayed_unlocks)
            return self._prefix

    def _listed(self) -> Listed:
        with self._runtime.batch():
            first = self._open().listed
            grown = self._listing.next(self._translator, self._order or first)
            self._order = [*(grown or ())]
            return first if grown is None else grown

    def _resolve(self, name: str, arguments: Any) -> tuple[str, dict[str, Any]]:
        if name == TOOL_CALL and TOOL_CALL not in self._listed():
            raise _NotDeclared(f"Unknown tool {TOOL_CALL!r}. Call the tools in your list directly.")
        sent = unwrap(arguments) if name == TOOL_CALL else (name, parse_arguments(arguments))
        return self._translator.real_call(*sent)

    def _bounded(self, result: ToolResult, id: str) -> ToolResult:
        limit = self._palette.config.max_result_chars
        if limit is None or len(text_of(result)) <= limit:
            return result
        with self._runtime.batch():
            if not self.agent.alive:
                return ToolResult.error("failed", "The agent ended while the call was under way.")
            known = LongResults.of(self.agent)
            long_results = known or self._offer_tool_result()
            schemas = self._translator.declare([self.agent.local_tools[long_results.name]])
            attached, as_text = self._listing.deliver(schemas, listed := self._listed())
        way = f" through {TOOL_CALL}" if as_text and TOOL_CALL in listed else ""
        cut = long_results.cut(result, id, way)
        return (
            cut
            if known or not attached
            else text.Reply(**dict(cut), attached=(*attached.values(),))
        )

    def _offer_tool_result(self) -> LongResults:
        palette = self._palette
        return LongResults.attach(
            self._runtime, self.agent, lambda: palette.config.max_result_chars
        )

    def _search_reply(self, result: ToolResult) -> ToolResult:
        try:
            whole = result.found if isinstance(result, SearchOutcome) else result.value
            found = SearchResult.model_validate(whole)
        except ValidationError:
            return result  # a refusal, or what a wrapper has made of the search
        tools = self._callable(found)
        schemas = self._translator.declare(tools)
        attached, as_text = self._listing.deliver(schemas, listed := self._listed())
        wording = text.search_text(
            found,
            direct=(schemas.keys() | listed.keys()) - as_text.keys(),
            as_text=[tool for tool in tools if wire_name(tool.name) in as_text],
            broken=sorted(tool.name for tool in tools if wire_name(tool.name) not in schemas),
        )
        notes = "\n".join(found.notes()) if self._palette.config.max_load_bytes else ""
        return text.SearchReply(
            value=result.value,
            text=wording,
            tools=(*tools,),
            attached=(*attached.values(),),
            notes=notes,
        )

    def _callable(self, found: SearchResult) -> list[Tool]:
        """Return the tools to deliver. Earlier finds count, as the model may have lost them."""
        config, get = self._palette.config, partial(self._runtime.get, agent=self.agent)
        again = (
            found.wanted_again
            if config.max_load_bytes
            else found.already_loaded[: config.max_results]
        )
        names = [*again, *(match.name for match in found.matches if match.enabled)]
        return [*filter(None, map(get, names))]

    def _restore(self, state: State) -> None:
        """Make the first request again from the unlocks of its time, then add the later ones."""
        with self._runtime.batch():
            self._check_scopes(state.turn)
            present, held = self._palette.unlocked(self.agent), self._palette.held(self.agent)
            at_start = state.unlocked_at_start
            from_host = [name for name in present if name in held and name not in (at_start or ())]
            if at_start is not None:
                self._replace_unlocks(at_start)
            self._open()
            self._replace_unlocks([*dict.fromkeys([*state.unlocked, *from_host])])
            if state.last_used and self._palette.loaded:
                self._palette.restore(self.agent, [*state.last_used, *from_host])
            if state.cut and not LongResults.of(self.agent):
                self._offer_tool_result().ids.extend(state.cut)
            # Before version 3, Anthropic's list was not stored. It may refer to any unlock.
            self._order = state.order or [*self._open().listed, *map(wire_name, state.unlocked)]
            self._turn = state.turn

    def _check_scopes(self, turn: Turn) -> None:
        for shown in turn.asked.values():
            here = self._runtime.resolver(self.agent).scope_ids(shown.name)
            if shown.scopes is not None and shown.scopes != here:
                raise ValueError(
                    f"This state waits for an approval that was asked under the scopes "
                    f"{shown.scopes}, but agent {self.agent.id!r} is under {here}. Resume it "
                    "below the same tenant, once that has its tools."
                )

    def _replace_unlocks(self, names: list[str]) -> None:
        """Leave the agent with these, in this order, beside what its descendants lend it."""
        held = set(self._palette.held(self.agent))
        present = [name for name in self._palette.unlocked(self.agent) if name in held]
        if present != names[: len(present)]:
            self._palette.release(self.agent, present)
        self._unlock(names)

    def _unlock(self, names: list[str]) -> None:
        self._delayed_unlocks = real = self._translator.real_names(names)
        if self._palette.loaded and self.agent.alive:
            resolver = self._runtime.resolver(self.agent)
            self._delayed_unlocks = [n for n in real if is_respelt(n) and not resolver.resolve(n)]
            known = [name for name in real if name not in self._delayed_unlocks]
            self._palette.restore(self.agent, known)


def session_with(
    listing: Listing, palette: Palette, agent: Agent | str, state: Mapping[str, Any] | None = None
) -> Session:
    """Make a session that lists its tools in the own way of a provider, or of the gateway."""
    session = Session.__new__(Session)
    session._start(palette, agent, listing, state)  # noqa: SLF001
    return session


def _warn_once(palette: Palette) -> None:
    if palette not in _warned:
        _warned.add(palette)
        logger.warning("The palette is not loaded, so every tool is declared. Call load().")


class _NotDeclared(ValueError):
    """The model called `tool_call`, which its list lacks."""
