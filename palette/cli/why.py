"""`palette search --why`: where one tool ranks for a query, and which words it matches."""

from typing import Any

from palette import Palette, PaletteConfig, ToolRuntime
from palette.cli.output import out, plain
from palette.search import fields, tokens, words


def explain_rank(runtime: ToolRuntime, config: PaletteConfig, query: str, name: str) -> Any:
    tools = runtime.tools()
    meant = [t for t in tools if t.name == name] or [t for t in tools if t.short_name == name]
    if len(meant) != 1:
        choices = ", ".join(tool.name for tool in meant)
        raise ValueError(f"{name!r} may be {choices}." if meant else f"No tool is named {name!r}.")
    tool = meant[0]
    with Palette(runtime, config) as palette, runtime.agents.create("why") as agent:
        result = palette.search(agent, query, unlock=False)
        whole: dict[str, Any] = {
            "max_results": len(tools),
            "max_load_bytes": None,
            "always_visible": [],
        }
        palette.reload(config.model_copy(update={**whole, "keep": [], "defer": ["*"]}))
        ranking = [match.name for match in palette.search(agent, query, unlock=False).matches]
    outcomes = {
        "loaded": [each.name for each in result.matches],
        "listed": [each.name for each in result.related],
        "in the baseline": result.already_loaded,
    }
    hinted = tool.model_copy(update={"hints": (*tool.hints, *config.hints.get(tool.name, ()))})
    stems = {field: _stems(text) for field, text in fields(hinted)._asdict().items()}
    places = {
        token: [field for field in stems if stems[field] & _stems(token)]
        for token in tokens(query)
        if _stems(token)
    }
    return {
        "tool": tool.name,
        "place": ranking.index(tool.name) + 1 if tool.name in ranking else None,
        "of": len(ranking),
        "outcome": next((key for key in outcomes if tool.name in outcomes[key]), "not shown"),
        "has": {token: found for token, found in places.items() if found},
        "lacks": [token for token, found in places.items() if not found],
    }


def print_reasons(reasons: Any) -> None:
    place = f"place {reasons['place']} of {reasons['of']}" if reasons["place"] else "no match"
    out.print(plain(f"{reasons['tool']}: {place}, and {reasons['outcome']}", "bold"))
    has = [f"{word} ({', '.join(found)})" for word, found in reasons["has"].items()]
    out.print(plain(f"  has    {', '.join(has) or 'none of the words'}"))
    if reasons["lacks"]:
        out.print(plain(f"  lacks  {', '.join(reasons['lacks'])}"))


def _stems(text: str) -> set[str]:
    return {word.stem for word in words(text)}
