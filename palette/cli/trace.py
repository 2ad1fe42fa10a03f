"""`palette trace`: draws the agents of a trace as a tree, each with what it did."""

import sys
import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from palette.cli.output import err, escaped, one_line, out, plain, print_json
from palette.trace.format import Event
from palette.trace.reading import TracedAgent, TraceFile

_FOLLOW_SECONDS = 0.5
_MAX_INDENT = 60
_MAX_TEXT_CHARS = 100
_MAX_NAMES = 8
_REFUSALS = {
    "not_unlocked": "not unlocked",
    "unknown_tool": "unknown or forbidden",
    "denied": "denied",
    "invalid_arguments": "invalid arguments",
}
_BOLD, _DIM, _RED, _GREEN, _YELLOW, _CYAN = "1", "2", "31", "32", "33", "36"

Line = tuple[str, str]
"""A style and a text."""


def show_trace(path: Path, tenant: str | None, as_json: bool, follow: bool) -> None:
    trace = _read(path)
    if as_json:
        agents = [_as_json(agent) for _, agent in _walk(_roots(trace, tenant))]
        print_json({"agents": agents})
    elif not follow:
        _draw(_roots(trace, tenant))
    while follow:
        out.clear()
        _draw(trace.roots(tenant))
        while not trace.read():
            time.sleep(_FOLLOW_SECONDS)
        time.sleep(_FOLLOW_SECONDS)


def show_explanation(path: Path, tenant: str | None, agent: str, tool: str, as_json: bool) -> None:
    trace = _read(path)
    agents = [each for _, each in _walk(_roots(trace, tenant))]
    if not (named := [each for each in agents if agent in (each.id, each.name)]):
        names = _listed([*dict.fromkeys(each.name for each in agents)])
        raise ValueError(f"{path} has no agent {agent!r}. Its agents are: {names}.")
    explanation = trace.explain(max(named, key=lambda each: each.started), tool)
    if as_json:
        print_json(explanation.model_dump())
    else:
        out.print(plain(explanation))


def _read(path: Path) -> TraceFile:
    (trace := TraceFile(path)).read()
    if trace.skipped:
        err.print(plain(f"{path}: left out damaged lines: {trace.skipped:,}.", "yellow"))
    return trace


def _roots(trace: TraceFile, tenant: str | None) -> list[TracedAgent]:
    roots = trace.roots(tenant)
    if tenant is not None and not roots:
        raise ValueError(f"No agent in the trace has tenant={tenant!r}. Check the name.")
    return roots


def _walk(roots: list[TracedAgent]) -> Iterator[tuple[tuple[str, str], TracedAgent]]:
    """Yield each agent after its parent, with the tree's lines beside its name and below it."""
    stack = [("", "", root) for root in reversed(roots)]
    while stack:
        branch, indent, agent = stack.pop()
        yield (branch, indent), agent
        for place, child in enumerate(reversed(agent.children)):
            fork, line = ("├─ ", "│  ") if place else ("└─ ", "   ")
            stack.append((indent[:_MAX_INDENT] + fork, indent[:_MAX_INDENT] + line, child))


def _draw(roots: list[TracedAgent]) -> None:
    """Write the lines directly, as the console would take seconds for a large trace."""
    has_colour = bool(out.color_system) and not out.no_color
    template = "{0}\x1b[{1}m{2}\x1b[0m\n" if has_colour else "{0}{2}\n"
    lines = [] if roots else ["No agent has started yet.\n"]
    for (branch, indent), agent in _walk(roots):
        lines.append(template.format(branch, _BOLD, _heading(agent)))
        indent += "│  " if agent.children else "   "
        for event in _searches_first(agent.events):
            lines += (template.format(indent, style, text) for style, text in _lines(event))
    sys.stdout.write("".join(lines))
    sys.stdout.flush()


def _heading(agent: TracedAgent) -> str:
    is_top_of_tenant = agent.tenant and not (agent.parent and agent.parent.tenant)
    tenant = f"tenant {_text(agent.tenant)}, " if agent.tenant and is_top_of_tenant else ""
    life = "not ended" if agent.ended is None else f"{agent.ended - agent.started:.1f} s"
    return f"{_text(agent.name)}  ({tenant}{life})"


def _searches_first(events: list[Event]) -> list[Event]:
    """Put each search before its unlock. The palette announces them the other way round."""
    ordered = events.copy()
    for at, (first, second) in enumerate(pairwise(events)):
        is_pair = first["kind"] == "unlock" and second["kind"] == "search"
        if is_pair and set(first.get("names", ())) <= set(second.get("ranked", ())):
            ordered[at : at + 2] = second, first
    return ordered


def _lines(event: Event) -> list[Line]:
    match event["kind"]:
        case "request":
            return _request_lines(event)
        case "search":
            return _search_lines(event)
        case "unlock":
            widened = f", and widens {_listed(event['widened'])}" if event["widened"] else ""
            return [(_GREEN, f"unlock   {_listed(event['names'])}{widened}")]
        case "release":
            return [(_DIM, f"release  {_listed(event['names'])}")]
        case "pause":
            return [(_YELLOW, f"pause    {_text(event.get('tool', ''))} waits for approval")]
    tool, error = _text(event.get("tool", "")), event.get("error")
    if error is None:
        return [("0", f"call     {tool}")]
    if error in _REFUSALS:
        return [(_RED, f"refused  {tool}: {_REFUSALS[error]}")]
    return [(_RED, f"call     {tool}: {_text(error)}")]


def _request_lines(event: Event) -> list[Line]:
    counts = [_counted(event.get("tools", 0), "tool")]
    if "messages" in event:
        counts.append(_counted(event["messages"], "message"))
    lines = [(_DIM, f"request  {event.get('bytes', 0):,} B: {', '.join(counts)}")]
    if part := event.get("diverges_in"):
        number = event.get("diverges_at", 0) + 1
        places = {"tools": f"tool {number}", "messages": f"message {number}"}
        lines.append((_RED, f"         cache lost from {places.get(part, 'the system prompt')} on"))
    return lines


def _search_lines(event: Event) -> list[Line]:
    query = event.get("query")
    lines = [(_CYAN, f'search   "{_text(query)}"' if query else "search   by name")]
    lists = (
        ("ranked", event.get("ranked")),
        ("related", event.get("related")),
        ("had already", event.get("already_unlocked")),
        ("no such tool", event.get("unknown")),
    )
    details = [f"{label}: {_listed(names)}" for label, names in lists if names]
    return lines + [(_DIM, f"         {each}") for each in details or ["no tool matches"]]


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(map(_text, names[:_MAX_NAMES])) + more


@lru_cache(maxsize=4096)
def _text(text: str) -> str:
    return escaped(one_line(text, _MAX_TEXT_CHARS))


def _as_json(agent: TracedAgent) -> dict[str, Any]:
    internal = ("version", "agent", "by")
    events = [
        {k: v for k, v in e.items() if k not in internal} for e in _searches_first(agent.events)
    ]
    return {
        "id": agent.id,
        "name": agent.name,
        "parent": agent.parent.id if agent.parent else None,
        "tenant": agent.tenant,
        "started": agent.started,
        "ended": agent.ended,
        "events": events,
    }
