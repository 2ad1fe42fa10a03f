"""`palette eval`: how often a search finds the right tool, on the user's own queries."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ValidationError

from palette import Palette, PaletteConfig, ToolRuntime
from palette.cli.output import one_line, out, plain, print_table
from palette.files import problems, read_text, reading

MAX_QUERIES_BYTES = 50_000_000
_DEPTH = 8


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


def evaluate(runtime: ToolRuntime, config: PaletteConfig, path: Path) -> dict[str, Any]:
    """Previews each query with every tool hidden. Of `config`, only the ranker counts."""
    queries = read_queries(path)
    longest = max(len(labelled.query) for labelled in queries.values())
    config = PaletteConfig(ranker=config.ranker, max_results=_DEPTH, max_query_chars=longest + 1)
    ranks, misses, returned, unanswerable = [], [], [], []
    with Palette(runtime, config) as palette, runtime.agents.create("eval") as agent:
        for number, labelled in queries.items():
            try:
                if unknown := [name for name in labelled.relevant if not runtime.get(name)]:
                    raise ValueError(f"no tool is named {unknown[0]!r}. Use its full name.")
                result = palette.search(agent, labelled.query, unlock=False)
            except ValueError as error:
                raise ValueError(f"{path}: line {number}: {error}") from None
            found = [match.name for match in result.matches]
            if not labelled.relevant:
                unanswerable.append(len(found))
                continue
            returned.append(len(found))
            ranks.append(rank_of(labelled.relevant, found))
            if ranks[-1] > _DEPTH:
                misses.append({**labelled.model_dump(), "found": found})
    return {
        "queries": len(ranks),
        **{f"hit@{k}": fmean(rank <= k for rank in ranks) for k in (1, 5, _DEPTH)},
        "mrr": fmean(1 / rank for rank in ranks),
        "mean_results": fmean(returned),
        "mean_results_without_answer": fmean(unanswerable) if unanswerable else None,
        "misses": misses,
    }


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
        ("tools returned", f"{report['mean_results']:.1f}"),
    ]
    if (noise := report["mean_results_without_answer"]) is not None:
        rows.append(("the same, where none is right", f"{noise:.1f}"))
    print_table(["measure", "value"], rows)
