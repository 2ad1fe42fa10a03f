"""Storage and ordering of hooks: guards, wrappers, reports of outages, and pausing exceptions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from palette.runtime.call import Guard, Wrapper

Outages = Callable[[Callable[[str], bool]], Sequence[str]]


@dataclass(slots=True)
class Hooks:
    """The hooks attached to the runtime or to one agent.

    Keys are sequence numbers shared by the whole runtime, so they sort in order of attachment.
    """

    guards: dict[int, Guard] = field(default_factory=dict)
    wrappers: dict[int, Wrapper] = field(default_factory=dict)
    pauses: dict[int, type[Exception]] = field(default_factory=dict)
    outages: dict[int, Outages] = field(default_factory=dict)


class Chain(NamedTuple):
    """The hooks that apply to one agent's calls, in the order in which they run."""

    guards: list[Guard]
    wrappers: list[Wrapper]
    pauses: tuple[type[Exception], ...]


def chain(levels: Sequence[Hooks]) -> Chain:
    """Merge `levels`: the runtime's hooks, then each ancestor's, and last the agent's.

    Guards run level by level. Wrappers nest in order of attachment, whatever their level.
    """
    wrappers = {key: wrapper for level in levels for key, wrapper in level.wrappers.items()}
    return Chain(
        guards=[guard for level in levels for guard in level.guards.values()],
        wrappers=[wrappers[key] for key in sorted(wrappers)],
        pauses=tuple(pause for level in levels for pause in level.pauses.values()),
    )
