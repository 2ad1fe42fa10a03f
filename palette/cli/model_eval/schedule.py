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

_TASKS_BEFORE_GIVING_UP = 3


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
        raise ValueError(f"{results.stopped} No task was finished.")
    return summary(model, len(tasks), client.spent, results)


async def _work(
    client: Client, variants: list[Variant], tasks: list[Labelled], results: Results
) -> None:
    """Fill in `results`. A variant is given up if the first requests of its first tasks fail."""
    has_warned = False
    for task in _with_progress(tasks):
        active = [each for each in variants if each.name not in results.rejected]
        attempts = {each.name: await each.attempt(client, task) for each in active}
        results.finished.append((task, attempts))
        if not has_warned and any(a.dollars is None for e in attempts.values() for a in e.answers):
            has_warned = True
            err.print("This model has no known price, so --max-cost cannot apply.")
        if len(results.finished) == min(_TASKS_BEFORE_GIVING_UP, len(tasks)):
            _give_up_on_rejected(results)


def _give_up_on_rejected(results: Results) -> None:
    for name, attempt in [*results.finished[-1][1].items()]:
        if not any(attempts[name].answers for _, attempts in results.finished):
            results.rejected[name] = attempt.rejection or ""
            for _, attempts in results.finished:
                del attempts[name]
    if not results.finished[-1][1]:
        results.finished.clear()
        raise Stop(f"Each variant was rejected. {[*results.rejected.values()][-1]}")


def _with_progress(tasks: list[Labelled]) -> Iterator[Labelled]:
    if err.is_terminal:
        yield from track(tasks, "Tasks", console=err, transient=True)
        return
    for number, task in enumerate(tasks, start=1):
        err.print(f"Task {number} of {len(tasks)}")
        yield task
