"""A worker's in-memory copy of the stored lessons.

The database has a bounded number of slots, each with one lesson, and `Lessons` mirrors them. Local
changes form a draft on top of that mirror, so a worker learns immediately, even while the database
is unreachable. `sync` discards the draft, so every worker converges on the stored state.
"""

from collections.abc import Callable, Mapping

from palette.journal.events import Vote
from palette.journal.lessons import Lesson, stems_of
from palette.journal.tenant_lessons import TenantLessons

MAX_QUERIES = 12_000
"""The number of slots, for all tenants together."""
_CONVERSATION_SHARE = 0.1
"""The share of a tenant's available slots that one conversation's unconfirmed lessons may fill."""

Slots = Mapping[int, Lesson | None]


class Lessons:
    """The lessons of all tenants. It is not thread-safe, so the caller must hold a lock."""

    def __init__(self) -> None:
        self._slots: dict[int, Lesson] = {}
        self._tenants: dict[str, TenantLessons] = {}
        self._slot_count = 0
        self._emptied: set[int] = set()
        self._before_draft: dict[int, Lesson | None] = {}
        """The earlier content of each slot that the draft has changed."""

    def boosts(self, tenant: str, query: str) -> dict[str, float]:
        tenant_lessons = self._tenants.get(tenant)
        return tenant_lessons.boosts(stems_of(query)) if tenant_lessons else {}

    def sync(self, stored: Slots) -> None:
        """Discard the draft, and apply the slots that have changed in the database."""
        for slot, lesson in {**self._before_draft, **stored}.items():
            self._put(slot, lesson)
        self._before_draft = {}

    def draft(self) -> Slots:
        """Return the slots that have changed locally since the last `sync`."""
        return {slot: self._slots.get(slot) for slot in self._before_draft}

    def learn(self, vote: Vote) -> None:
        if not (stems := stems_of(vote.query)):
            return
        tenant_lessons = self._tenants.get(vote.tenant) or TenantLessons()
        if (slot := tenant_lessons.slot_of.get(stems)) is not None:
            lesson = self._slots[slot]
        else:
            slot = self._slot_for_new_lesson(tenant_lessons, vote.conversation)
            lesson = Lesson(vote.tenant, vote.query, stems)
        self._change(slot, lesson.with_vote(vote))

    def revise(self, revised: Callable[[Lesson], Lesson | None]) -> None:
        """Replace each lesson with `revised(lesson)`. A result of None empties the slot."""
        for slot, lesson in [*self._slots.items()]:
            if (new := revised(lesson)) is not lesson:
                self._change(slot, new)

    def _slot_for_new_lesson(self, tenant_lessons: TenantLessons, conversation: str) -> int:
        """Choose a slot for a new lesson, evicting another lesson if necessary.

        A conversation that has used up its share replaces its own oldest unconfirmed lesson, so
        that it cannot flush out what other conversations taught. Otherwise, if all slots are full,
        the tenant with the most lessons loses its oldest.
        """
        free = max(0, MAX_QUERIES - len(self._slots))
        unconfirmed = tenant_lessons.taught_only_by(conversation)
        if len(unconfirmed) >= max(1, _CONVERSATION_SHARE * (len(tenant_lessons) + free)):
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
