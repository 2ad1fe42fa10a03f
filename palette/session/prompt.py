"""Builds the tool-related parts of a conversation's requests: instructions and tool list.

The prefix (the instructions and the first tool list) is built on first use and never changes, so
that the prompt cache stays valid. Another process can rebuild the same prefix, because the state
records its catalog, and which tools were unlocked when it was built.
"""

from collections.abc import Sequence
from typing import NamedTuple

from palette.manager import TOOL_SEARCH, Briefing, Contents, Palette
from palette.runtime import Agent
from palette.session import small_model
from palette.session.changes import Changes, rules_of
from palette.session.listing import Listing
from palette.session.long_results import LongResults
from palette.session.names import TOOL_CALL, is_encoded
from palette.session.state import State
from palette.session.translator import Listed, Translator

INVITATION = (
    "If your first step only reads and its arguments are obvious, make that call through "
    f"{TOOL_CALL} in the same turn as the search."
)


class _Prefix(NamedTuple):
    instructions: str
    listed: Listed


class Prompt:
    """One conversation's instructions and tool list. Its public methods take the runtime's lock."""

    def __init__(self, palette: Palette, agent: Agent, listing: Listing) -> None:
        self._palette, self._runtime, self._agent = palette, palette.runtime, agent
        self.listing = listing
        self.translator = Translator(palette, agent, listing.providers)
        self.changes = Changes(palette, agent)
        self.is_for_small_model = isinstance(listing, small_model.ForSmallModel)
        self._briefing = Briefing(palette, agent)
        self._catalog: Contents | None = None
        """What the prefix says of the hidden tools."""
        self._prefix: _Prefix | None = None
        self._is_resumed = False
        self._unlocked_at_start: list[str] = []
        self._order: list[str] = []
        self._rules_at_restore: list[object] | None = None
        """The rules under which `restore` built the prefix, until a request has used it."""
        self._delayed_unlocks: list[str] = []
        """Stored unlocks that cannot be applied yet: the palette is not loaded, or the name is
        encoded and its tool is not registered."""

    def open(self) -> _Prefix:
        """Return the prefix, building it on first use. Call this before a tool can be unlocked."""
        with self._runtime.batch():
            rules, self._rules_at_restore = self._rules_at_restore, None
            if (
                rules is not None
                and self._agent.alive
                and rules != rules_of(self._palette, self._agent)
            ):
                # The host has restricted the agent since, and the model has yet to see the prefix.
                state, self._prefix = self.snapshot(), None
                self.restore(state)
                self._rules_at_restore = None
            if self._prefix is None:
                if not self._is_resumed and (few := self._briefing.not_worth_hiding()):
                    self._palette.restore(self._agent, few)
                self._prefix = self._make_prefix()
                self._unlocked_at_start = self._palette.unlocked(self._agent)
            if self._delayed_unlocks:
                self._unlock(self._delayed_unlocks)
            return self._prefix

    def listed(self) -> Listed:
        """Return the tools of the next request."""
        with self._runtime.batch():
            first = self.open().listed
            grown = self.listing.next(self.translator, self._order or first)
            self._order = [*(grown or ())]
            return first if grown is None else grown

    def snapshot(self) -> State:
        with self._runtime.batch():
            self.listed()
            unlocked, by_last_use = self._own_unlocks(), self._palette.own_unlocks(self._agent)
            # The list is rebuilt with today's definitions, so only the others can be outdated.
            read = {} if self.listing.is_current else self.changes.read
            return State(
                unlocked=[*unlocked, *self._delayed_unlocks],
                unlocked_at_start=self._unlocked_at_start,
                last_used=[] if by_last_use == unlocked else by_last_use,
                order=self._order,
                introduced_by=self.translator.introduced_by,
                read={name: read[name] for name in unlocked if name in read},
                catalog=self._catalog,
                announced=self.changes.announced(self._catalog),
            )

    def restore(self, state: State) -> None:
        """Rebuild the prefix from the unlocks that it was built with, then add the later ones."""
        with self._runtime.batch():
            self.translator.introduced_by = state.introduced_by.copy()
            self.changes.read = state.read.copy()
            at_start = state.unlocked_at_start
            from_host = [name for name in self._own_unlocks() if name not in (at_start or ())]
            if at_start is not None:
                self._replace_unlocks(at_start)
            self._catalog = kept = state.catalog and self._briefing.still_true(state.catalog)
            self._is_resumed = True
            first = self.open().listed
            if kept:
                self.changes.resume(kept, state.announced)
            self._replace_unlocks([*dict.fromkeys([*state.unlocked, *from_host])])
            if state.last_used and self._palette.loaded:
                self._palette.restore(self._agent, [*state.last_used, *from_host])
            # Before version 3, Anthropic's list was not stored. It may refer to any unlock.
            self._order = state.order or [*first, *map(self.translator.wire_name, state.unlocked)]
            self._rules_at_restore = rules_of(self._palette, self._agent)
            restored = self.translator.requested()
            self.changes.mark_read(tool for tool in restored if tool.name not in self.changes.read)

    def mark_list_read(self) -> None:
        """Note that the model gets the next request, if that has all of today's definitions."""
        if self.listing.is_current:
            self.changes.mark_read(self.translator.requested())

    def _make_prefix(self) -> _Prefix:
        listed, tools = self.listing.first(self.translator), self.translator.requested()
        requested = self.translator.declare(tools)
        self.changes.mark_read(tools)
        if long_results := LongResults.of(self._agent):  # an earlier session has added it
            listed.pop(long_results.name, None)
            requested.pop(long_results.name, None)
        texts = [
            self._search_guide(listed)
            if tool.name == TOOL_SEARCH
            else tool.instructions(self._agent)
            for tool in self._runtime.tools(self._agent)
            if tool.instructions
        ]
        left_out = [name for name in requested if name not in listed]
        return _Prefix(_tool_guide("\n\n".join(filter(None, texts)), left_out), listed)

    def _search_guide(self, listed: Listed) -> str:
        """Return the catalog, or what stands in its place. With nothing hidden, that is nothing."""
        search, has_hidden_tools = self.translator.search_name, self._briefing.has_hidden_tools()
        if self.is_for_small_model:
            return small_model.instructions(search) if has_hidden_tools else ""
        if self._catalog is None:
            self.changes.catalog = self._briefing.contents()
            self._catalog = self.changes.catalog if has_hidden_tools else Contents()
        if not self._catalog.size:
            return ""
        is_inviting = TOOL_CALL in listed and self._catalog.has_names
        return "\n".join([self._catalog.text(search), *[INVITATION] * is_inviting])

    def _own_unlocks(self) -> list[str]:
        """Return the agent's own unlocks. An unlock shared by a descendant must end with it."""
        own = set(self._palette.own_unlocks(self._agent))
        return [name for name in self._palette.unlocked(self._agent) if name in own]

    def _replace_unlocks(self, names: list[str]) -> None:
        """Set the agent's own unlocks to `names`, in order. Those shared by descendants stay."""
        present = self._own_unlocks()
        if present != names[: len(present)]:
            self._palette.release(self._agent, present)
        self._unlock(names)

    def _unlock(self, names: list[str]) -> None:
        self._delayed_unlocks = real = self.translator.real_names(names)
        if self._palette.loaded and self._agent.alive:
            resolver = self._runtime.resolver(self._agent)
            self._delayed_unlocks = [n for n in real if is_encoded(n) and not resolver.resolve(n)]
            known = [name for name in real if name not in self._delayed_unlocks]
            self._palette.restore(self._agent, known)


def _tool_guide(instructions: str, left_out: Sequence[str]) -> str:
    if left_out:
        instructions += (
            f"\nYour list is full, and leaves out {len(left_out)} loaded tools, such as "
            f"{', '.join(left_out[:10])}. Search for them too."
        )
    return instructions and f"<tool_guide>\n{instructions}\n</tool_guide>"
