"""Sums up the attempts of each variant, and prints them."""

import math
from dataclasses import dataclass, field
from typing import Any

from palette.cli.model_eval.variants import ALL_TOOLS, Attempt
from palette.cli.output import one_line, out, plain, print_table
from palette.cli.queries import Labelled

_TOKENS = {
    "input_tokens": "input tokens",
    "cache_read_tokens": "  of those, cached",
    "cache_write_tokens": "  of those, written",
    "output_tokens": "output tokens",
}


@dataclass
class Results:
    """What an evaluation has found so far.

    Attributes:
        finished: Each finished task, with its attempts by variant.
        rejected: The provider's message, for each variant whose first tasks it all rejected.
        stopped: Why the evaluation ended early, if it did.
    """

    finished: list[tuple[Labelled, dict[str, Attempt]]] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)
    stopped: str | None = None


def summary(model: str, planned: int, spent: float, results: Results) -> dict[str, Any]:
    _, first = results.finished[0]
    by_variant = {name: [attempts[name] for _, attempts in results.finished] for name in first}
    baseline = by_variant.get(ALL_TOOLS)
    return {
        "model": model,
        "tasks": len(results.finished),
        "tasks_planned": planned,
        "stopped": results.stopped,
        "dollars_spent": spent,
        "variants": {
            name: _totals(attempts, None if name == ALL_TOOLS else baseline)
            for name, attempts in by_variant.items()
        },
        "rejected": results.rejected,
        "differing": [
            {
                "query": task.query,
                "relevant": task.relevant,
                "variants": {
                    name: {"right": each.is_right, "called": each.called, "error": each.rejection}
                    for name, each in attempts.items()
                },
            }
            for task, attempts in results.finished
            if len({each.is_right for each in attempts.values()}) > 1
        ],
    }


def _totals(attempts: list[Attempt], baseline: list[Attempt] | None) -> dict[str, Any]:
    answers = [answer for attempt in attempts for answer in attempt.answers]
    prices = [each.dollars for each in answers if each.dollars is not None]
    return {
        "right": sum(each.is_right for each in attempts),
        "difference": baseline and _difference(attempts, baseline),
        "requests": len(answers),
        "rejected_requests": sum(each.rejection is not None for each in attempts),
        **{key: sum(getattr(each.reply.usage, key) for each in answers) for key in _TOKENS},
        "dollars": sum(prices) if len(prices) == len(answers) else None,
        "seconds": sum(each.seconds for each in answers),
    }


def _difference(attempts: list[Attempt], baseline: list[Attempt]) -> dict[str, float]:
    """Return the gain in the share of right tasks, with its 95% interval (Agresti and Min)."""
    changes = [a.is_right - b.is_right for a, b in zip(attempts, baseline, strict=True)]
    won, lost, total = changes.count(1) + 0.5, changes.count(-1) + 0.5, len(changes) + 2
    center = (won - lost) / total
    margin = 1.96 * math.sqrt(won + lost - (won - lost) ** 2 / total) / total
    return {
        "value": sum(changes) / len(changes),
        "low": max(center - margin, -1),
        "high": min(center + margin, 1),
    }


def print_model_evaluation(report: dict[str, Any]) -> None:
    for task in report["differing"]:
        out.print(plain(f"differs: {one_line(task['query'], 200)}", "bold"))
        for name, each in task["variants"].items():
            did = each["error"] or f"called {', '.join(each['called']) or 'nothing'}"
            out.print(plain(f"  {name}: {'right' if each['right'] else 'wrong'}, {did}"))
    columns = [_column(each, report["tasks"]) for each in report["variants"].values()]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    print_table(
        [f"{report['tasks']:,} of {report['tasks_planned']:,} tasks", *report["variants"]], rows
    )
    for name, message in report["rejected"].items():
        out.print(plain(f"{name}: the provider rejects its requests. {message}", "yellow"))
    if report["stopped"]:
        out.print(plain(f"Stopped early. {report['stopped']}", "yellow"))


def _column(totals: dict[str, Any], tasks: int) -> dict[str, object]:
    difference, dollars = totals["difference"], totals["dollars"]
    return {
        "a right, valid call": f"{totals['right'] / tasks:.1%}",
        "  beside all tools": "{value:+.1%}".format(**difference) if difference else "",
        "  95% interval": "{low:+.0%} to {high:+.0%}".format(**difference) if difference else "",
        "requests": totals["requests"],
        "rejected requests": totals["rejected_requests"],
        **{label: totals[key] for key, label in _TOKENS.items()},
        "cost": "unknown" if dollars is None else f"${dollars:,.4f}",
        "time": f"{totals['seconds']:,.1f} s",
    }
