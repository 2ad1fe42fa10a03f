"""`palette eval`: how often a search finds the right tool, on the user's own queries."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from palette import Palette, PaletteConfig, SearchResult, ToolRuntime
from palette.cli.output import one_line, out, plain, print_table
from palette.cli.queries import Labelled, read_queries
from palette.files import reading
from palette.manager import Briefing, declared_size

_DEPTH = 8
_SQLITE = b"SQLite format 3\0"
_POOR_HIT_RATE = 0.8

_SEMANTIC = 'Set ranker = "semantic" in --config, which also finds a tool by other words.'
_REMEDIES = [
    "Add hints, which are phrases that find a tool: `palette hints` has your model write them.",
    "Keep a journal, from which the ranking learns which tool each query led to.",
    "Look at one miss with `palette search QUERY --why TOOL`, and mend that tool's description.",
]


def read_journal(where: str, runtime: ToolRuntime) -> list[Labelled]:
    """Return the journal's queries that led to a tool that still exists."""
    from palette.journal.report import labelled_queries

    queries = [
        Labelled(f"the query {query!r:.60}", query, [*filter(runtime.get, tools)])
        for query, tools in labelled_queries(where).items()
        if any(map(runtime.get, tools))
    ]
    if not queries:
        raise ValueError("No search in the journal led to a call of one of these tools.")
    return queries


def _is_journal(where: str) -> bool:
    if "://" in where:
        return True
    with reading(Path(where)), open(where, "rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


def read_labelled(runtime: ToolRuntime, where: str) -> list[Labelled]:
    """Return the queries of a file or a journal, with the full name of each tool."""
    queries = read_journal(where, runtime) if _is_journal(where) else read_queries(Path(where))
    with Palette(runtime) as palette, runtime.agents.create("eval") as agent:

        def full_name(name: str, place: str) -> str:
            if runtime.get(meant := Briefing(palette, agent).tool_meant_by(name)):
                return meant
            similar = _names(palette.search(agent, names=[name], unlock=False).matches)
            choices = f"{name!r} may be {' or '.join(similar)}. Use its full name."
            cause = choices if similar else f"no tool is named {name!r}."
            raise ValueError(f"{where}: {place}: {cause}")

        return [
            each._replace(relevant=[full_name(name, each.place) for name in each.relevant])
            for each in queries
        ]


def evaluate(runtime: ToolRuntime, config: PaletteConfig, where: str) -> dict[str, Any]:
    """Measure how well the search answers the queries in `where`, with every tool hidden.

    Each query is previewed twice: for its top results, and for what `config` would load.
    """
    queries = read_labelled(runtime, where)
    kept = {"ranker", "hints", "max_results", "max_load_bytes", "max_catalog_bytes"}
    longest = max(len(each.query) for each in queries)
    loading = PaletteConfig(
        **{key: getattr(config, key) for key in kept}, max_query_chars=max(longest, 1)
    )
    ranking = loading.model_copy(update={"max_results": _DEPTH, "max_load_bytes": None})
    with Palette(runtime, ranking) as palette, runtime.agents.create("eval") as agent:
        answerable, unanswerable = [], []
        for each in queries:
            try:
                found = _names(palette.search(agent, each.query, unlock=False).matches)
            except ValueError as error:
                raise ValueError(f"{where}: {each.place}: {error}") from None
            if each.relevant:
                answerable.append({"query": each.query, "relevant": each.relevant, "found": found})
            else:
                unanswerable.append(len(found))
        palette.reload(loading)
        results = [
            (set(each["relevant"]), palette.search(agent, str(each["query"]), unlock=False))
            for each in answerable
        ]
    ranks = [rank_of(each["relevant"], each["found"]) for each in answerable]
    hits = {f"hit@{k}": fmean(rank <= k for rank in ranks) for k in (1, 5, _DEPTH)}
    remedies = [_SEMANTIC, *_REMEDIES] if config.ranker == "lexical" else _REMEDIES
    return {
        "queries": len(ranks),
        **hits,
        "mrr": fmean(1 / rank for rank in ranks),
        "mean_results": fmean(len(each["found"]) for each in answerable),
        "mean_results_without_answer": fmean(unanswerable) if unanswerable else None,
        "loaded": fmean(not right.isdisjoint(_names(r.matches)) for right, r in results),
        "loaded_or_listed": fmean(
            not right.isdisjoint(_names([*r.matches, *r.related])) for right, r in results
        ),
        "mean_bytes": fmean(search_bytes(runtime, result) for _, result in results),
        "misses": [each for each, rank in zip(answerable, ranks, strict=True) if rank > _DEPTH],
        "remedies": remedies if hits[f"hit@{_DEPTH}"] <= _POOR_HIT_RATE else [],
    }


def search_bytes(runtime: ToolRuntime, result: SearchResult) -> int:
    """Return the size of the definitions that a search loads, plus its notes on related tools."""
    tools = filter(None, map(runtime.get, _names(result.matches)))
    return sum(map(declared_size, tools)) + len("\n".join(result.notes()).encode())


def _names(entries: Sequence[Any]) -> list[str]:
    return [entry.name for entry in entries]


def rank_of(relevant: Sequence[str], found: Sequence[str]) -> float:
    return next((at for at, name in enumerate(found, start=1) if name in relevant), float("inf"))


def print_evaluation(report: dict[str, Any]) -> None:
    for miss in report["misses"]:
        out.print(plain(f"miss: {one_line(miss['query'], 200)}", "bold"))
        out.print(plain(f"  wanted {', '.join(miss['relevant'])}"))
        out.print(plain(f"  found  {', '.join(miss['found'][:3]) or 'nothing'}", "dim"))
    rows = [
        ("queries", report["queries"]),
        *((key, f"{report[key]:.1%}") for key in report if key.startswith("hit@")),
        ("MRR", f"{report['mrr']:.3f}"),
        ("a right tool is loaded", f"{report['loaded']:.1%}"),
        ("loaded or listed", f"{report['loaded_or_listed']:.1%}"),
        ("bytes a search", f"{report['mean_bytes']:,.0f}"),
        ("tools returned", f"{report['mean_results']:.1f}"),
    ]
    if (noise := report["mean_results_without_answer"]) is not None:
        rows.append(("tools returned for a query with no answer", f"{noise:.1f}"))
    print_table(["measure", "value"], rows)
    if report["remedies"]:
        out.print("\nMany queries miss. What helps:")
    for remedy in report["remedies"]:
        out.print(f"- {remedy}")
