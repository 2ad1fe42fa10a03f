"""A worker's copy of the stored lessons.

The database has a bounded number of slots, each with one lesson, and `Lessons` mirrors them. A
local change is a draft on top of that mirror, so a worker learns at once, even while the database
is away. `sync` discards the draft. What is learnt therefore always comes back to what is stored.
"""

from collections.abc import Callable, Mapping

from palette.journal.events import Vote
from palette.journal.lessons import Lesson, stems_of
from palette.journal.tenant_lessons import TenantLessons

MAX_QUERIES = 12_000
"""The number of slots, for all tenants together."""
_CONVERSATION_SHARE = 0.1
"""How much of the room that a tenant has one conversation may fill with unconfirmed lessons."""

Slots = Mapping[int, Lesson | None]


class Lessons:
    """What all tenants have learnt. Use it under one lock."""

    def __init__(self) -> None:
        self._slots: dict[int, Lesson] = {}
        self._tenants: dict[str, TenantLessons] = {}
        self._slot_count = 0
        self._emptied: set[int] = set()
        self._before_draft: dict[int, Lesson | None] = {}

    def boosts(self, tenant: str, query: str) -> dict[str, float]:
        own = self._tenants.get(tenant)
        return own.boosts(stems_of(query)) if own else {}

    def sync(self, stored: Slots) -> None:
        """Discard the draft, and take in the slots that have changed in the database."""
        for slot, lesson in {**self._before_draft, **stored}.items():
            self._put(slot, lesson)
        self._before_draft = {}

    def draft(self) -> Slots:
        """Return the slots that have changed here since `sync`."""
        return {slot: self._slots.get(slot) for slot in self._before_draft}

    def learn(self, vote: Vote) -> None:
        if not (stems := stems_of(vote.query)):
            return
        own = self._tenants.get(vote.tenant) or TenantLessons()
        if (slot := own.slot_of.get(stems)) is not None:
            lesson = self._slots[slot]
        else:
            slot = self._slot_for_new_lesson(own, vote.conversation)
            lesson = Lesson(vote.tenant, vote.query, stems)
        self._change(slot, lesson.with_vote(vote))

    def revise(self, revised: Callable[[Lesson], Lesson | None]) -> None:
        """Replace each lesson by what a function makes of it. None empties its slot."""
        for slot, lesson in [*self._slots.items()]:
            if (new := revised(lesson)) is not lesson:
                self._change(slot, new)

    def _slot_for_new_lesson(self, own: TenantLessons, conversation: str) -> int:
        free = max(0, MAX_QUERIES - len(self._slots))
        unconfirmed = own.taught_only_by(conversation)
        if len(unconfirmed) >= max(1, _CONVERSATION_SHARE * (len(own) + free)):
            return min(unconfirmed, key=lambda slot: self._slots[slot].at)
        if not free:
            return max(self._tenants.values(), key=len).oldest()
        return self._emptied.pop() if self._emptied else self._slot_count

    def _change(self, slot: int, lesson: Lesson | None) -> None:
        self._before_draft.setdefault(slot, self._slots.get(slot))
        self._put(slot, lesson)

    def _put(self, slot: int, lesson: Lesson | None) -> None:
        self._emptied.update(range(self._slot_count, slot))
        self._slot_count = max(self._slot_count, slot + 1)
        if old := self._slots.pop(slot, None):
            self._tenants[old.tenant].remove(slot)
            if not self._tenants[old.tenant]:
                del self._tenants[old.tenant]
        if lesson is None:
            self._emptied.add(slot)
            return
        self._emptied.discard(slot)
        self._slots[slot] = lesson
        if lesson.tenant not in self._tenants:
            self._tenants[lesson.tenant] = TenantLessons()
        self._tenants[lesson.tenant].add(slot, lesson)
