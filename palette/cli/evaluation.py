"""`palette eval`: how often a search finds the right tool, on the user's own queries."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ValidationError

from palette import Palette, PaletteConfig, SearchResult, ToolRuntime
from palette.cli.output import one_line, out, plain, print_table
from palette.files import problems, read_text, reading
from palette.manager import declared_size

MAX_QUERIES_BYTES = 50_000_000
_DEPTH = 8
_SQLITE = b"SQLite format 3\0"


class Labelled(BaseModel):
    query: str
    relevant: list[str]
    """Alternatives: any one is a hit. None means that the query has no right answer."""


def read_queries(path: Path) -> dict[int, Labelled]:
    """The queries of a JSON Lines file, by line number."""
    queries = {}
    with reading(path):
        for number, line in enumerate(read_text(path, MAX_QUERIES_BYTES).split("\n"), start=1):
            try:
                if line.strip():
                    queries[number] = Labelled.model_validate_json(line)
            except ValidationError as error:
                shape = '{"query": "...", "relevant": ["tool"]}'
                raise ValueError(f"line {number}: {problems(error)}. Write {shape}.") from None
        if not any(labelled.relevant for labelled in queries.values()):
            raise ValueError("it has no query with a `relevant` tool.")
    return queries


def read_journal(where: str, runtime: ToolRuntime) -> dict[int, Labelled]:
    """The queries that led to one of today's tools."""
    from palette.journal.report import labelled_queries

    queries = [
        Labelled(query=query, relevant=present)
        for query, tools in labelled_queries(where).items()
        if (present := [*filter(runtime.get, tools)])
    ]
    if not queries:
        raise ValueError("No search in the journal led to a call of one of these tools.")
    return dict(enumerate(queries, start=1))


def _is_journal(where: str) -> bool:
    if "://" in where:
        return True
    with reading(Path(where)), open(where, "rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


def evaluate(runtime: ToolRuntime, config: PaletteConfig, where: str) -> dict[str, Any]:
    """Previews each query with every tool hidden: for the ranking, and as `config` would load."""
    queries = read_journal(where, runtime) if _is_journal(where) else read_queries(Path(where))
    kept = {"ranker", "hints", "max_results", "max_load_bytes"}
    longest = max(len(labelled.query) for labelled in queries.values())
    loading = PaletteConfig(
        **{key: getattr(config, key) for key in kept}, max_query_chars=longest + 1
    )
    ranking = loading.model_copy(update={"max_results": _DEPTH, "max_load_bytes": None})
    with Palette(runtime, ranking) as palette, runtime.agents.create("eval") as agent:

        def search(number: int) -> SearchResult:
            try:
                if unknown := [name for name in queries[number].relevant if not runtime.get(name)]:
                    raise ValueError(f"no tool is named {unknown[0]!r}. Use its full name.")
                return palette.search(agent, queries[number].query, unlock=False)
            except ValueError as error:
                raise ValueError(f"{where}: line {number}: {error}") from None

        found = {number: _names(search(number).matches) for number in queries}
        palette.reload(loading)
        answerable = {number: each for number, each in queries.items() if each.relevant}
        results = [(set(each.relevant), search(number)) for number, each in answerable.items()]
    ranks = {number: rank_of(each.relevant, found[number]) for number, each in answerable.items()}
    unanswerable = [len(found[number]) for number in queries.keys() - answerable.keys()]
    return {
        "queries": len(ranks),
        **{f"hit@{k}": fmean(rank <= k for rank in ranks.values()) for k in (1, 5, _DEPTH)},
        "mrr": fmean(1 / rank for rank in ranks.values()),
        "mean_results": fmean(len(found[number]) for number in answerable),
        "mean_results_without_answer": fmean(unanswerable) if unanswerable else None,
        "loaded": fmean(not right.isdisjoint(_names(r.matches)) for right, r in results),
        "loaded_or_listed": fmean(
            not right.isdisjoint(_names([*r.matches, *r.related])) for right, r in results
        ),
        "mean_bytes": fmean(search_bytes(runtime, result) for _, result in results),
        "misses": [
            {**queries[number].model_dump(), "found": found[number]}
            for number, rank in ranks.items()
            if rank > _DEPTH
        ],
    }


def search_bytes(runtime: ToolRuntime, result: SearchResult) -> int:
    """The definitions that a search loads, and its notes with the related tools."""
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
        rows.append(("the same, where none is right", f"{noise:.1f}"))
    print_table(["measure", "value"], rows)
