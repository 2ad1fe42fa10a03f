"""What the steps of one run share: its session, its framework tools, and what filters rule out."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

from palette import Access, Agent, Restriction, Session, Tool
from palette.hosts.adapter import Adapter
from palette.hosts.framework_tools import FrameworkTools
from palette.session import TOOL_CALL, Call, Conversation, conversation_of


class StepRestriction(Restriction):
    """Removes tools from this run if the framework has filtered or shadowed them.

    Sub-agents still get them.

    Attributes:
        shadowed: The runtime tools that have the same name as a directly attached tool.
        filtered: The tools that the framework's filters have removed from the request.
    """

    binds_descendants = False

    def __init__(self, runs_unlisted: bool) -> None:
        self.shadowed: frozenset[str] = frozenset()
        self.filtered: frozenset[str] = frozenset()
        self._filtered_access = Access.CALLABLE if runs_unlisted else Access.PASSED_THROUGH

    def access(self, name: str) -> Access:
        if name in self.shadowed:
            return Access.PASSED_THROUGH
        return self._filtered_access if name in self.filtered else Access.DECLARED

    def cache_key(self) -> Hashable:
        return self.shadowed, self.filtered, self._filtered_access


class RunTools:
    """The tools of one run's agent.

    Args:
        adapter: The adapter's settings.
        agent: The run's agent.
        state: The session's state from an earlier run.
        history: The earlier calls from which to recover the unlocks, if there is no state.

    Attributes:
        has_declared: Whether the run has made a request. If not, its calls resume an earlier run's.
    """

    def __init__(
        self,
        adapter: Adapter,
        agent: Agent,
        state: Mapping[str, Any] | None,
        history: Sequence[tuple[str, Any]],
    ) -> None:
        self.adapter, self.agent = adapter, agent
        self.framework_tools = FrameworkTools(adapter, agent)
        self.restriction = StepRestriction(adapter.runs_unlisted)
        self.has_declared = False
        self._palette, self._runtime = adapter.palette, adapter.palette.runtime
        self._state, self._history = state, history
        self._session: Session | None = None

    @property
    def session(self) -> Session:
        """The run's session. It starts at its first use, when the run's restrictions are known."""
        with self._runtime.batch():
            if self._session is None:
                small_model = self.adapter.small_model
                self._session = Session(
                    self._palette,
                    self.agent,
                    self.adapter.fixed and not small_model,
                    self._state,
                    small_model=small_model,
                )
            session, history, self._history = self._session, self._history, ()
        if history and self._palette.loaded:  # outside the lock, because `recover` runs searches
            conversation_of(session).open()  # build the prompt prefix before anything is unlocked
            calls = [conversation_of(session).resolve_call(Call(None, *each)) for each in history]
            made = [call for call in calls if not call.refusal and call.sent.name != TOOL_CALL]
            self._palette.recover(self.agent, [(call.name, call.arguments) for call in made])
        return session

    @property
    def conversation(self) -> Conversation:
        return conversation_of(self.session)

    def hidden(self, names: Iterable[str] | None) -> list[Tool]:
        """Return all the hidden tools, or those among `names`."""
        if not self._palette.loaded:
            return []
        if names is None:
            return self._palette.hidden(self.agent)
        resolver = self._runtime.resolver(self.agent)
        hidden = [n for n in names if self._palette.explain(self.agent, n).status == "hidden"]
        return [*filter(None, (resolver.nearest(name)[0] for name in hidden))]

    def is_registered(self, name: str) -> bool:
        """Tell whether the runtime has a tool of this name for the run, permitted or not."""
        with self._runtime.batch():
            return bool(self.agent.alive and self._runtime.resolver(self.agent).nearest(name)[0])

    def unlock(self, names: list[str]) -> None:
        if names and self._palette.loaded and self.agent.alive:
            self._palette.restore(self.session.agent, names)

    def rule_out(self, direct: Iterable[str], filtered: Collection[str]) -> None:
        """Remove the tools that a direct tool shadows or a filter has dropped, for this step."""
        resolver, restriction = self._runtime.resolver(self.agent), self.restriction
        restriction.shadowed = frozenset(filter(resolver.resolve, direct))
        restriction.filtered = frozenset(filtered)
        is_attached = any(each.restriction is restriction for each in resolver.bindings)
        if (restriction.shadowed or restriction.filtered) and not is_attached:
            self._runtime.restrict(self.agent, restriction)
        # A resumed call may have opened the session already, with these tools in its catalog.
        if filtered and self._session and not self.has_declared:
            self._state, self._session = self._session.state(), None
