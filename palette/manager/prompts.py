"""What the model reads of the palette in every request. None of it changes with an unlock."""

from collections import Counter
from collections.abc import Callable

from palette.manager.config import TOOL_SEARCH
from palette.manager.results import SearchResult
from palette.runtime import Agent, Tool, ToolCall, ToolResult

_MAX_GROUP_LIST_CHARS = 1700
_MAX_GROUP_CHARS = 64

_HOW_TO_SEARCH = (
    f"You have more tools than are listed. Call {TOOL_SEARCH} to load them, "
    "and always before you say that something cannot be done."
)


def search_tool(handler: Callable[[ToolCall], ToolResult], catalog: Callable[[Agent], str]) -> Tool:
    return Tool(
        name=TOOL_SEARCH,
        description=(
            "Find and load more tools. Search for one capability at a time, in a few keywords "
            "(action, object, service), or give exact names. Then call the tool that fits."
        ),
        parameters={
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "What the tool should do."},
                "names": {
                    "type": "array",
                    "items": {"type": "string"},
                    "description": "Exact tool names to load.",
                },
                "unlock": {"type": "boolean", "description": "false previews without loading."},
            },
            "additionalProperties": False,
        },
        output_schema=SearchResult.model_json_schema(mode="serialization"),
        annotations={
            "title": "Find tools",
            "readOnlyHint": True,
            "destructiveHint": False,
            "openWorldHint": False,
        },
        handler=handler,
        exempt=True,
        instructions=catalog,
    )


def catalog_text(groups: Counter[str | None]) -> str:
    """Names every group that fits, the largest if not all do."""
    counts: Counter[str] = Counter()
    for group, count in groups.items():
        counts[" ".join((group or "")[:_MAX_GROUP_CHARS].split()) or "other"] += count
    shown: dict[str, str] = {}
    room = _MAX_GROUP_LIST_CHARS
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        entry = f"{label} ({counts[label]})"
        room -= len(entry) + len(", ")
        if room < 0:
            break
        shown[label] = entry
    entries = [shown[label] for label in sorted(shown)]
    if rest := [count for label, count in counts.items() if label not in shown]:
        entries.append(f"and {len(rest)} more groups ({sum(rest)})")
    listing = f"\nGroups, with their numbers of tools: {', '.join(entries)}." if entries else ""
    return _HOW_TO_SEARCH + listing
