"""Builds the tool-related parts of a conversation's requests: instructions and tool list.

The prefix (the instructions and the first tool list) is built on first use and never changes, so
that the prompt cache stays valid. Another process can rebuild the same prefix, because the state
records which tools were unlocked when it was built.
"""

from collections.abc import Sequence
from typing import NamedTuple

from palette.manager import Palette
from palette.runtime import Agent
from palette.session.listing import Listing
from palette.session.long_results import LongResults
from palette.session.names import is_encoded, wire_name
from palette.session.state import State
from palette.session.translator import Listed, Translator


class _Prefix(NamedTuple):
    instructions: str
    listed: Listed


class Prompt:
    """One conversation's instructions and tool list. Its public methods take the runtime's lock."""

    def __init__(self, palette: Palette, agent: Agent, listing: Listing) -> None:
        self._palette, self._runtime, self._agent = palette, palette.runtime, agent
        self.listing = listing
        self.translator = Translator(palette, agent, listing.providers)
        self._prefix: _Prefix | None = None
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
            if rules is not None and self._agent.alive and rules != self._rules():
                # The host has restricted the agent since, and the model has yet to see the prefix.
                state, self._prefix = self.snapshot(), None
                self.restore(state)
                self._rules_at_restore = None
            if self._prefix is None:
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
            unlocked, by_last_use = self._own_unlocks(), self._palette.held(self._agent)
            return State(
                unlocked=[*unlocked, *self._delayed_unlocks],
                unlocked_at_start=self._unlocked_at_start,
                last_used=[] if by_last_use == unlocked else by_last_use,
                order=self._order,
            )

    def restore(self, state: State) -> None:
        """Rebuild the prefix from the unlocks that it was built with, then add the later ones."""
        with self._runtime.batch():
            at_start = state.unlocked_at_start
            from_host = [name for name in self._own_unlocks() if name not in (at_start or ())]
            if at_start is not None:
                self._replace_unlocks(at_start)
            first = self.open().listed
            self._replace_unlocks([*dict.fromkeys([*state.unlocked, *from_host])])
            if state.last_used and self._palette.loaded:
                self._palette.restore(self._agent, [*state.last_used, *from_host])
            # Before version 3, Anthropic's list was not stored. It may refer to any unlock.
            self._order = state.order or [*first, *map(wire_name, state.unlocked)]
            self._rules_at_restore = self._rules()

    def _rules(self) -> list[object]:
        resolver = self._runtime.resolver(self._agent)
        restrictions = [each.restriction for each in resolver.bindings]
        return [*resolver.filters, *restrictions, *(each.cache_key() for each in restrictions)]

    def _make_prefix(self) -> _Prefix:
        listed = self.listing.first(self.translator)
        requested = self.translator.declare(self.translator.requested())
        if long_results := LongResults.of(self._agent):  # an earlier session has added it
            listed.pop(long_results.name, None)
            requested.pop(long_results.name, None)
        instructions = self._runtime.instructions(self._agent) if self._agent.alive else ""
        left_out = [name for name in requested if name not in listed]
        return _Prefix(_tool_guide(instructions, left_out), listed)

    def _own_unlocks(self) -> list[str]:
        """Return the agent's own unlocks. An unlock shared by a descendant must end with it."""
        own = set(self._palette.held(self._agent))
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
