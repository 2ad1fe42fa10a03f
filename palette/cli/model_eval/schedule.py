"""Goes through the tasks, each in all the variants, so that a stop leaves a fair comparison."""

import asyncio
from collections.abc import Iterator
from typing import Any

from rich.progress import track

from palette import PaletteConfig, ToolRuntime
from palette.cli.evaluation import read_labelled
from palette.cli.model_eval.client import Client, Stop
from palette.cli.model_eval.report import Results, summary
from palette.cli.model_eval.variants import MAX_REQUESTS, Variant, open_variants
from palette.cli.output import err, plain
from palette.cli.queries import Labelled


def evaluate_model(
    runtime: ToolRuntime, config: PaletteConfig, where: str, model: str, max_dollars: float
) -> dict[str, Any]:
    """Return the report on the tasks that were finished. Raises ValueError if none was."""
    tasks = [each for each in read_labelled(runtime, where) if each.relevant]
    client, results = Client(model, max_dollars), Results()
    with open_variants(runtime.tools(), config) as variants:
        least = len(tasks) * len(variants)
        plan = (
            f"{len(tasks):,} tasks in {len(variants)} variants take {least:,} to "
            f"{least * MAX_REQUESTS:,} requests to {model}, up to ${max_dollars:g} (--max-cost). "
            "No tool runs. Ctrl-C reports what is finished."
        )
        err.print(plain(plan))
        try:
            asyncio.run(_work(client, variants, tasks, results))
        except Stop as reason:
            results.stopped = str(reason)
        except KeyboardInterrupt:
            results.stopped = "Interrupted."
    if not results.finished:
        raise ValueError(f"No task was finished. {results.stopped}")
    return summary(model, len(tasks), client.spent, results)


async def _work(
    client: Client, variants: list[Variant], tasks: list[Labelled], results: Results
) -> None:
    answered: set[str] = set()
    for task in _with_progress(tasks):
        attempts = {}
        for variant in (each for each in variants if each.name not in results.rejected):
            attempt = await variant.attempt(client, task)
            if attempt.answers and variant.name not in answered:
                answered.add(variant.name)
                if attempt.answers[0].dollars is None and len(answered) == 1:
                    err.print("This model has no known price, so --max-cost cannot apply.")
            if variant.name in answered:
                attempts[variant.name] = attempt
            else:  # its very first request was rejected, so the others would be too
                results.rejected[variant.name] = attempt.rejection or ""
        if not attempts:
            raise Stop(f"Each variant was rejected. {[*results.rejected.values()][-1]}")
        results.finished.append((task, attempts))


def _with_progress(tasks: list[Labelled]) -> Iterator[Labelled]:
    if err.is_terminal:
        yield from track(tasks, "Tasks", console=err, transient=True)
        return
    for number, task in enumerate(tasks, start=1):
        err.print(f"Task {number} of {len(tasks)}")
        yield task
