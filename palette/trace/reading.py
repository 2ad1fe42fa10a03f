"""Rebuilds the agent tree from a trace, also while the file grows."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from palette.files import reading
from palette.manager import EVENTS_VERSION, Explanation
from palette.runtime import agent_name
from palette.trace.format import START_OF_LINE, Event

MAX_LINE_BYTES = 64 * 1024 * 1024

_TELLING_BYTES = 200
_EVENT = TypeAdapter(Event)
_VERSION = re.compile(re.escape(START_OF_LINE) + rb"\s*(\d{1,9})").match


@dataclass(eq=False)
class TracedAgent:
    """One agent's life.

    Attributes:
        events: Its requests, searches, unlocks, calls and pauses, in order.
        unlocks: For each tool that it has unlocked, the id of the agent that asked for it.
        view: The latest event that describes its other tools.
    """

    id: str
    parent: "TracedAgent | None"
    tenant: str | None
    started: float
    ended: float | None = None
    children: list["TracedAgent"] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    unlocks: dict[str, str] = field(default_factory=dict)
    view: Event | None = None

    @property
    def name(self) -> str:
        """The name that its framework gave it, or else its id."""
        return agent_name(self.id)


class TraceFile:
    """What has been read of a trace.

    Attributes:
        agents: By key, in the order of their start.
        skipped: How many lines were damaged. A last line that is still being written is not.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._offset, self._beginning = 0, b""
        self._tables: dict[str, dict[str, list[str]]] = {}
        self.agents: dict[str, TracedAgent] = {}
        self.skipped = 0

    def read(self) -> bool:
        """Read the lines that are new, and return whether there were any.

        Raises:
            ValueError: The file cannot be read, is no trace, or is from a later release.
        """
        with reading(self._path):
            with self._path.open("rb") as file:
                beginning = file.read(_TELLING_BYTES)
            if not beginning.startswith(self._beginning):  # the file has been replaced
                self._start_afresh()
            self._beginning, start = beginning, self._offset
            for line in self._new_lines():
                self._take(line)
            if self.skipped and not self.agents:
                raise ValueError("it is not a trace. Write one with palette.trace.Trace.")
        return self._offset > start

    def roots(self, tenant: str | None) -> list[TracedAgent]:
        """Return the agents that have no parent, or else the topmost agents of a tenant."""
        agents = self.agents.values()
        if tenant is None:
            return [each for each in agents if each.parent is None]
        own = (each for each in agents if each.tenant == tenant)
        return [each for each in own if not (each.parent and each.parent.tenant)]

    def explain(self, agent: TracedAgent, name: str) -> Explanation:
        """Answer as `Palette.explain` would have, after the agent's last request or search."""
        if agent.view is None:
            raise ValueError(
                f"{agent.id!r} made no request and no search, so its tools are unknown."
            )
        status, _, depth = self._status(agent.view, name).partition(" ")
        by = None
        if status == "hidden" and name in agent.unlocks:
            status, by = "unlocked", agent.unlocks[name]
        elif status == "forbidden":
            owner = agent
            for _level in range(int(depth)):
                owner = owner.parent or owner
            by = owner.id
        return Explanation.model_validate(
            {"agent": agent.id, "name": name, "status": status, "by": by}
        )

    def _status(self, view: Event, name: str) -> str:
        if name in view.get("local", ()):
            return "local"
        for table in view.get("tables", ()):
            if table not in self._tables:
                raise ValueError(f"{self._path}: the line that lists this agent's tools is lost.")
            for status, names in self._tables[table].items():
                if name in names:
                    return status
        return "not_registered"

    def _new_lines(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            while raw := file.readline(MAX_LINE_BYTES):
                if len(raw) == MAX_LINE_BYTES:
                    raise ValueError(f"a line is over {MAX_LINE_BYTES:,} bytes, so it is no trace.")
                line = raw.removeprefix(codecs.BOM_UTF8).strip()
                if not raw.endswith(b"\n") and _is_cut(line):
                    return
                self._offset += len(raw)
                if line:
                    yield line

    def _take(self, line: bytes) -> None:
        try:
            event = _EVENT.validate_json(line)
            version = event["version"]
        except ValidationError:
            event, version = None, int(found[1]) if (found := _VERSION(line)) else 0
        if version > EVENTS_VERSION:
            raise ValueError(f"it has version {version}. Upgrade tool-palette to read it.")
        try:
            if event is None:
                self.skipped += 1
            else:
                self._apply(event)
        except KeyError:  # it lacks a field, or the line with its agent's start is lost
            self.skipped += 1

    def _apply(self, event: Event) -> None:
        kind = event["kind"]
        if kind == "table":
            self._tables[event["table"]] = event["statuses"]
            return
        if kind == "start":
            parent = self.agents.get(event["parent"] or "")
            agent = TracedAgent(event["id"], parent, event["tenant"], event["time"])
            self.agents[event["agent"]] = agent
            if parent:
                parent.children.append(agent)
            return
        agent = self.agents[event["agent"]]
        if kind == "end":
            agent.ended = event["time"]
        elif kind == "view":
            agent.view = event
        elif kind == "unlock":
            self._unlock(agent, event)
        elif kind == "release":
            for name in event["names"]:
                agent.unlocks.pop(name, None)
            agent.events.append(event)
        else:
            agent.events.append(event)

    def _unlock(self, agent: TracedAgent, event: Event) -> None:
        """Record an unlock. One that a descendant shares is listed with the descendant's own."""
        asker = self.agents[event["by"]]
        agent.unlocks |= dict.fromkeys(event["names"], asker.id)
        if asker is agent:
            event["widened"] = []
            agent.events.append(event)
        elif own := next((e for e in reversed(asker.events) if e["kind"] == "unlock"), None):
            own["widened"].append(agent.name)


def _is_cut(line: bytes) -> bool:
    """Tell whether a last line without a newline is the beginning of an event."""
    try:
        _EVENT.validate_json(line)
    except ValidationError:
        return START_OF_LINE.startswith(line[: len(START_OF_LINE)])
    return False
