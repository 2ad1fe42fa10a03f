"""Mirrors a host's "agent started" and "agent ended" signals in the runtime's tree of agents."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Protocol

from palette.runtime.handle import Handle
from palette.runtime.lock import RuntimeLock

if TYPE_CHECKING:
    from palette.runtime.agents import Agents

_TRANSLATE_ADVICE = "Send it, or give follow() a translate function that returns it."

_receivers: set[Callable[..., None]] = set()
"""Keeps the receivers alive, as most signals hold a receiver only weakly."""


class HostSignal(Protocol):
    def connect(self, receiver: Any, /) -> object: ...
    def disconnect(self, receiver: Any, /) -> object: ...


def follow(
    agents: "Agents",
    lock: RuntimeLock,
    created: HostSignal,
    disposed: HostSignal,
    translate: Callable[..., Mapping[str, Any]] | None,
) -> Handle:
    """Implement `Agents.follow`."""

    def read(values: tuple[Any, ...], payload: dict[str, Any]) -> Mapping[str, Any]:
        if not values and payload.pop("signal", None):  # Django passes the sender by keyword
            values = (payload.pop("sender", None),)
        event = translate(*values, **payload) if translate else payload
        if not isinstance(event, Mapping):
            raise TypeError('translate must return {"agent_id": ..., "parent_id": ...}.')
        if "agent_id" not in event:
            raise ValueError(
                f"The host's event has no agent_id, only {[*event]}. {_TRANSLATE_ADVICE}"
            )
        return event

    def on_created(*values: Any, **payload: Any) -> None:
        event = read(values, payload)
        # A child must not silently become a root, which would escape its parent's restrictions.
        if "parent_id" not in event and event.get("parent") is not None:
            raise ValueError(f"The host's event has parent, but no parent_id. {_TRANSLATE_ADVICE}")
        id, parent_id, tenant = event["agent_id"], event.get("parent_id"), event.get("tenant")
        with lock:
            known = agents._living.get(id)
            if known is None:
                agents.create(id, parent_id, tenant=tenant, context=event.get("context"))
                return
            known_parent_id = known.parent.id if known.parent else None
            if known_parent_id != parent_id:
                raise ValueError(_announced_again(id, f"parent ({parent_id!r})"))
            if tenant not in (None, known.tenant):
                raise ValueError(_announced_again(id, f"tenant ({tenant!r})"))

    def on_disposed(*values: Any, **payload: Any) -> None:
        id = read(values, payload)["agent_id"]
        with lock:
            if agent := agents._living.get(id):
                agent.dispose()

    with ExitStack() as undo:
        for signal, receiver in ((created, on_created), (disposed, on_disposed)):
            signal.connect(receiver)
            _receivers.add(receiver)
            undo.callback(_receivers.discard, receiver)
            undo.callback(signal.disconnect, receiver)
        return Handle(undo.pop_all().close, lock)


def _announced_again(id: str, difference: str) -> str:
    return (
        f"Agent {id!r} was announced again, with another {difference}. "
        "Send its disposal first, or give it a new id."
    )
