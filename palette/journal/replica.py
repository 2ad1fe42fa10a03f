"""One worker's in-memory state: its unwritten events, and its copy of the lessons.

`add` and `boosts` touch only memory, so no search or call waits for the database. `Writer` calls
`exchange` once a second, which writes the queued events and reads what has changed.

Each write increments the database's revision and stamps the changed rows with it, so a worker
catches up by reading the rows that are newer than the last revision it saw.
"""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence

from sqlalchemy import Connection

from palette.journal import rows
from palette.journal.database import LONG_SECONDS, Database
from palette.journal.events import Event, Search, Vote, name_hash
from palette.journal.learning import Lessons, Slots
from palette.journal.lessons import Lesson
from palette.journal.recording import record
from palette.journal.tables import tombstones

MAX_WAITING = 100_000
"""The queue's limit. If it fills while the database is unreachable, the oldest events are lost."""
_BATCH_SIZE = 5_000

Revise = Callable[[Lesson], Lesson | None]


class Replica:
    """The queue of events and the lessons of one worker.

    `add`, `boosts` and `was_forgotten` are thread-safe. Calls of the other methods must not
    overlap.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._lessons = Lessons()
        self._revision = 0
        self._forgotten_at: dict[str, float] = {}
        self._waiting: deque[Event] = deque(maxlen=MAX_WAITING)
        self._batch: list[Event] = []
        """The events that are being written. They are kept until the write succeeds."""
        self._early_votes: deque[Vote] = deque(maxlen=_BATCH_SIZE)
        """Votes that already count on this worker, although their calls are not written yet."""

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting or self._batch)

    def add(self, event: Event, votes: Sequence[Vote] = ()) -> None:
        with self._lock:
            self._waiting.append(event)
            self._early_votes += votes
            for vote in votes:
                self._lessons.learn(vote)

    def boosts(self, tenant: str, query: str) -> dict[str, float]:
        with self._lock:
            return self._lessons.boosts(tenant, query)

    def was_forgotten(self, tenant: str, since: float) -> bool:
        """Return whether any name in the tenant key was forgotten at or after the time `since`."""
        names = json.loads(tenant) if self._forgotten_at and tenant.startswith("[") else ()
        return any(
            self._forgotten_at.get(name_hash(name), 0) >= since for name in filter(None, names)
        )

    def exchange(self) -> None:
        """Write all queued events, and then read what any worker has changed."""
        # Count the batches first, so that a steady stream of new events cannot postpone the read.
        batches = 1 + len(self._waiting) // _BATCH_SIZE
        if self._batch:  # left over from a failed write
            batches += 1
        for _ in range(batches):
            if self.has_waiting:
                self._write_batch()
        self.read()

    def read(self) -> None:
        with self._database.transaction(writes=False) as connection:
            if rows.read_revision(connection) != self._revision:
                self._catch_up(connection)

    def expire(self, cutoff: float) -> bool:
        """Delete rows and ballots older than `cutoff`. Return whether more such rows remain."""
        with self._database.transaction(writes=True) as connection:
            self._store_lessons(connection, revise=lambda lesson: lesson.since(cutoff))
            return rows.delete_expired(connection, cutoff)

    def has_unattributed_searches(self, key: str) -> bool:
        with self._database.transaction(writes=False, seconds=LONG_SECONDS) as connection:
            return rows.has_unattributed_searches(connection, key)

    def forget(self, names: Collection[str]) -> int:
        """Delete the rows and lessons of the named tenants and agents. Return how many rows."""

        def unless_forgotten(lesson: Lesson) -> Lesson | None:
            is_taught = any(ballot.conversation in conversations for ballot in lesson.ballots)
            return None if is_taught or rows.belongs_to(lesson.tenant, names) else lesson

        self.exchange()
        with self._database.transaction(writes=True, seconds=LONG_SECONDS) as connection:
            conversations = rows.conversations_of(connection, names)
            revision = self._store_lessons(connection, revise=unless_forgotten)
            deleted = rows.delete_tenant(connection, names)
            deleted += rows.delete_conversations(connection, conversations)
            markers = [{"name_hash": name_hash(name), "at": time.time()} for name in names]
            connection.execute(tombstones.insert().values(revision=revision), markers)
        self.read()
        return deleted

    def _write_batch(self) -> None:
        with self._lock:
            if not self._batch:  # otherwise, retry the batch whose write failed
                count = min(_BATCH_SIZE, len(self._waiting))
                self._batch += [self._waiting.popleft() for _ in range(count)]
        last_at = max(event.at for event in self._batch)
        with self._database.transaction(writes=True) as connection:
            self._forgotten_at |= rows.read_tombstones(connection, self._revision)
            kept = [each for each in self._batch if not self._is_forgotten(each)]
            self._store_lessons(connection, record(connection, kept), written_up_to=last_at)
        with self._lock:
            self._batch = []
            while self._early_votes and self._early_votes[0].at <= last_at:
                self._early_votes.popleft()

    def _is_forgotten(self, event: Event) -> bool:
        agent = event.agent if isinstance(event, Search) else None
        is_agent_forgotten = self._forgotten_at.get(agent or "", 0) >= event.at
        return is_agent_forgotten or self.was_forgotten(event.tenant, event.at)

    def _store_lessons(
        self,
        connection: Connection,
        votes: Iterable[Vote] = (),
        revise: Revise | None = None,
        written_up_to: float = 0,
    ) -> int:
        """Apply `votes` and `revise` to the stored lessons, and return the new revision.

        In memory the changes remain a draft, as the transaction may still fail. The next `read`
        loads them from the database.
        """
        stored = self._read_changes(connection)
        with self._lock:
            self._lessons.sync(stored)
            for vote in votes:
                self._lessons.learn(vote)
            if revise:
                self._lessons.revise(revise)
            changed = self._lessons.draft()
            self._draft_early_votes(after=written_up_to)
        revision = rows.next_revision(connection)
        rows.write_lessons(connection, changed, revision)
        return revision

    def _catch_up(self, connection: Connection) -> None:
        stored = self._read_changes(connection)
        with self._lock:
            self._lessons.sync(stored)
            self._draft_early_votes()

    def _read_changes(self, connection: Connection) -> Slots:
        # The revision is read first, so a commit between these statements is read twice, not lost.
        revision = rows.read_revision(connection)
        self._forgotten_at |= rows.read_tombstones(connection, self._revision)
        stored = rows.read_lessons(connection, self._revision)
        self._revision = revision
        return stored

    def _draft_early_votes(self, after: float = 0) -> None:
        """Reapply the votes of unwritten calls, which `Lessons.sync` has discarded."""
        for vote in self._early_votes:
            if vote.at > after and not self.was_forgotten(vote.tenant, vote.at):
                self._lessons.learn(vote)
