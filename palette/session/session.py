"""One conversation of one agent.

A session stands between a model and the runtime. Its `Conversation` builds the requests and runs
single calls. `Turn` runs the calls of one model reply, and pauses for approvals. `state()` captures
the state of both, so that another agent in another process can resume the conversation.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakSet

from palette.manager import Palette
from palette.runtime import (
    Agent,
    DisposedAgentError,
    Ledger,
    OnProgress,
    Pause,
    Pending,
    ToolResult,
    ToolSchema,
    run_blocking,
    with_unused_id,
)
from palette.session.calls import Call
from palette.session.conversation import Conversation
from palette.session.listing import Fixed, Growing, Listing
from palette.session.schemas import PROVIDERS, Provider
from palette.session.small_model import ForSmallModel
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

    Attributes:
        agent: The agent.

    Raises:
        DisposedAgentError: The agent is not alive.
        DamagedStateError: The state is damaged.
        WrongTenantError: It waits for an approval that was requested under another tenant.
        ValueError: A later release has written it.
    """

    def __init__(
        self,
        palette: Palette,
        agent: Agent | str,
        fixed: bool = False,
        state: Mapping[str, Any] | None = None,
        *,
        small_model: bool = False,
    ) -> None:
        self._start(palette, agent, listing_for(fixed, small_model), state)

    def _start(
        self,
        palette: Palette,
        agent: Agent | str,
        listing: Listing,
        state: Mapping[str, Any] | None,
    ) -> None:
        self.agent = palette.runtime.agents.require(agent)
        self._palette, self._runtime = palette, palette.runtime
        self._conversation = Conversation(palette, self.agent, listing)
        self._turn = TurnState()
        self._request_ids: dict[str, None] = {}
        if not palette.loaded:
            _warn_once(palette)
        if state is not None:
            self._restore(read_state(state))

    @property
    def instructions(self) -> str:
        """Text for the system prompt: the catalog and any Code Mode stubs. It never changes."""
        return self._conversation.instructions

    def schemas(self, message: str = "") -> list[ToolSchema]:
        """Return the tools of the next request, with provider-safe names and schemas.

        Args:
            message: The user's latest message. With `small_model`, it is searched first, once.
        """
        schemas = self._conversation.schemas(message)
        self._conversation.announce_request(schemas)
        return schemas

    def resolve(self, name: str, arguments: Any) -> tuple[str, Any]:
        """Find the real call behind `tool_call` or an encoded name, for your own policy.

        Args:
            name: As the model gave it.
            arguments: A JSON object, or JSON text that holds one.

        Returns:
            The tool's registered name, and the arguments that its handler would get. A malformed
            call, which `call` would refuse, is returned unchanged.
        """
        call = self._conversation.resolve_call(Call(None, name, arguments))
        if call.refusal:
            return name, arguments
        tool = self._conversation.tool_of(call)
        if tool is None or tool.external:  # a framework coerces its tools' arguments itself
            return call.name, call.arguments
        return call.name, tool.read(call.arguments)

    def real_name(self, name: str, arguments: Any) -> str:
        """Return the name that `resolve` would, without the cost of coercing the arguments."""
        return self._conversation.resolve_call(Call(None, name, arguments)).name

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
        result = await self._conversation.run(
            self._conversation.resolve_call(Call(id, name, arguments)), approved, on_progress
        )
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
        cut_before = self._conversation.cut_texts().keys() - self._turn.cut_texts
        try:
            results = await Turn(
                self._conversation, self._palette, sent, self._turn, self._ledger(), render
            ).run(approvals)
        except BaseException:
            texts = self._conversation.cut_texts().items()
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
        pending = await self._conversation.ask_guards(
            self._conversation.resolve_call(Call(id, name, arguments))
        )
        return pending and with_unused_id(pending, self._request_ids)

    def state(self) -> dict[str, Any]:
        """Return a versioned JSON dict from which a new session can resume this one.

        The new session has the same unlocks, except for tools that are forbidden to its agent.
        While the tools and settings are unchanged, its requests are also byte-for-byte the same.

        Raises:
            ValueError: The agent is disposed, so its unlocks are gone.
        """
        if not self.agent.alive:
            raise DisposedAgentError(
                f"Agent {self.agent.id!r} is disposed. Call state() before that."
            )
        with self._runtime.batch():
            state = self._conversation.snapshot()
            state.turn, state.request_ids = self._turn, [*self._request_ids]
            return state.dump()

    def _ledger(self) -> Ledger:
        return Ledger(self.agent, self._turn.calls, self._request_ids)

    def _restore(self, state: State) -> None:
        with self._runtime.batch():
            self._turn, self._request_ids = state.turn, dict.fromkeys(state.request_ids)
            self._ledger().check_tenant()
            self._conversation.restore(state)


def session_with(
    listing: Listing, palette: Palette, agent: Agent | str, state: Mapping[str, Any] | None = None
) -> Session:
    """Return a session whose tools reach the model by this strategy, as a provider format needs."""
    session = Session.__new__(Session)
    session._start(palette, agent, listing, state)  # noqa: SLF001
    return session


def conversation_of(session: Session) -> Conversation:
    return session._conversation  # noqa: SLF001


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
