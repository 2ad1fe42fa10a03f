"""One scripted conversation, played with the tools attached directly, or behind the palette."""

from dataclasses import dataclass, field

from palette import Palette, ToolRuntime

SECRET = "postgres://app:hunter2@db"


@dataclass
class Seen:
    results: list = field(default_factory=list)
    """What the model got for each call but the search."""
    steps: int = 0
    """The requests to the model, without the one for the search."""
    error: str | None = None
    asked: int = 0
    final: object = None
    raw: object = None
    requests: list = field(default_factory=list)


def palette_for(runtime=None):
    return Palette(runtime or ToolRuntime())


def turns_for(route, turns):
    """Give each call an id. Behind the palette, a search for all their tools comes first."""
    turns = [turn if isinstance(turn, list) else [turn] for turn in turns]
    names = sorted({name for turn in turns for name, _ in turn})
    if route == "fixed":
        turns = [[("tool_call", {"name": n, "arguments": a}) for n, a in turn] for turn in turns]
    played = [[(f"c{i}_{j}", *call) for j, call in enumerate(turn)] for i, turn in enumerate(turns)]
    return played if route == "plain" else [[("search", "tool_search", {"names": names})], *played]
