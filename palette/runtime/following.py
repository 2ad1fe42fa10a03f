"""Mirrors a host's "agent started" and "agent ended" signals in the runtime's tree of agents."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from palette.runtime.errors import WrongTenantError
from palette.runtime.handle import Handle
from palette.runtime.lock import RuntimeLock

if TYPE_CHECKING:
    from palette.runtime.agents import Agent, Agents

Translate = Callable[..., Mapping[str, Any] | None]
Receiver = Callable[..., None]

_MAX_AWAITED = 100_000
_TRANSLATE_ADVICE = "Send it, or give follow() a translate function that returns it."

_receivers: set[Receiver] = set()
"""Keeps the receivers alive, as most signals hold a receiver only weakly."""


class Following(Handle):
    """The connection to a host's signals. `Agents.follow` returns it."""

    def __init__(
        self,
        agents: "Agents",
        lock: RuntimeLock,
        created: Any,
        ends: Iterable[Any],
        translate: Translate | None,
        bus: Any,
    ) -> None:
        self._agents, self._translate = agents, translate
        self._awaited: dict[str, None] = {}
        """The agents that `create` has made, until their start is announced."""
        connections = [(created, self._on_created), *((each, self._on_disposed) for each in ends)]
        super().__init__((undo := ExitStack()).close, lock)
        with ExitStack() as connected:
            for signal, on_event in connections:
                _receivers.add(receiver := self._receiver(on_event))
                connected.callback(_receivers.discard, receiver)
                connect = _connect if bus is None else partial(_subscribe, bus)
                connected.callback(connect(signal, receiver))
            undo.push(connected.pop_all())

    def create(
        self,
        id: str,
        parent: "Agent | str | None" = None,
        *,
        tenant: str | None = None,
        context: Any = None,
    ) -> "Agent":
        """Create an agent now, as `Agents.create` does, ahead of the host's event for its start.

        That event then changes nothing, even if it comes after the agent's end. Give each agent an
        id of its own, or an earlier agent's late end would dispose it.
        """
        with self._lock:
            agent = self._agents.create(id, parent, tenant=tenant, context=context)
            self._awaited[id] = None
            if len(self._awaited) > _MAX_AWAITED:  # a host may fail before it sends the event
                del self._awaited[next(iter(self._awaited))]
            return agent

    def _receiver(self, on_event: Callable[[Mapping[str, Any]], None]) -> Receiver:
        def receive(*values: Any, **payload: Any) -> None:
            if not values and payload.pop("signal", None):  # Django passes the sender by keyword
                values = (payload.pop("sender", None),)
            event = self._translate(*values, **payload) if self._translate else payload
            if event is None:
                return
            if not isinstance(event, Mapping):
                raise TypeError('translate must return {"agent_id": ..., "parent_id": ...}.')
            if "agent_id" not in event:
                found = f"only {[*event]}" if event else "and no other keyword argument"
                raise ValueError(f"The host's event has no agent_id, {found}. {_TRANSLATE_ADVICE}")
            with self._lock:
                on_event(event)

        return receive

    def _on_created(self, event: Mapping[str, Any]) -> None:
        id, parent_id, tenant = event["agent_id"], event.get("parent_id"), event.get("tenant")
        if id in self._awaited:
            del self._awaited[id]
            return
        # A child must not silently become a root, which would escape its parent's restrictions.
        if "parent_id" not in event and event.get("parent") is not None:
            raise ValueError(f"The host's event has parent, but no parent_id. {_TRANSLATE_ADVICE}")
        known = self._agents._living.get(id)
        if known is None:
            self._agents.create(id, parent_id, tenant=tenant, context=event.get("context"))
        elif (known.parent.id if known.parent else None) != parent_id:
            raise ValueError(_announced_again(id, f"parent ({parent_id!r})"))
        elif tenant not in (None, known.tenant):
            raise WrongTenantError(_announced_again(id, f"tenant ({tenant!r})"))

    def _on_disposed(self, event: Mapping[str, Any]) -> None:
        if agent := self._agents._living.get(event["agent_id"]):
            agent.dispose()


def _connect(signal: Any, receiver: Receiver) -> Callable[[], object]:
    if isinstance(signal, type) or not all(hasattr(signal, m) for m in ("connect", "disconnect")):
        raise TypeError(
            f"{signal!r:.80} is not a signal, which has connect and disconnect. For an event bus, "
            "name its events, and pass it too: follow(started, ended, translate, bus=bus)."
        )
    signal.connect(receiver)
    return partial(signal.disconnect, receiver)


def _subscribe(bus: Any, event: Any, receiver: Receiver) -> Callable[[], object]:
    off = getattr(bus, "off", None) or getattr(bus, "remove_listener", None)
    if not (hasattr(bus, "on") and off):
        raise TypeError(
            f"{bus!r:.80} is not an event bus, which has on, and off or remove_listener."
        )
    try:
        inspect.signature(bus.on).bind(event)
    except TypeError:
        bus.on(event, receiver)
    else:  # it can be used as a decorator, and a second parameter may mean something else
        bus.on(event)(receiver)
    return partial(off, event, receiver)


def _announced_again(id: str, difference: str) -> str:
    return (
        f"Agent {id!r} was announced again, with another {difference}. "
        "Send its disposal first, or give it a new id."
    )
