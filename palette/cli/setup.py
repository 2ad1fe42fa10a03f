"""`palette setup`."""

import asyncio
import json
import sys
from collections.abc import Callable
from contextlib import suppress

import typer

from palette import Palette, ToolRuntime
from palette.cli.output import declared_bytes, out, plain, request_bytes
from palette.cli.status import started
from palette.files import ChangedMeanwhile
from palette.gateway.setup import Options, Plan, plan_move, plan_undo
from palette.session import tool_call_schema

_TRIES = 3


def setup(options: Options, dry_run: bool, undo: bool) -> None:
    make = plan_undo if undo else plan_move
    plan = make(options)
    if dry_run:
        _show(plan)
        out.print("This was a dry run, which starts no server. Nothing has changed.")
        return
    may_start = not plan.unapproved or _is_trusted(plan.unapproved)
    has_changed = plan.is_change
    plan, saving = _apply(lambda: make(options)), None
    if plan.entry and may_start and not undo:
        tools, saving = asyncio.run(_measure(plan))
        # A pattern may mean a tool that only the running server could name.
        again = options._replace(file=plan.file)
        if (later := plan_move(again, tools)).table == plan.table and later.is_change:
            _combine(plan, _apply(lambda: plan_move(again, tools)))
            has_changed, saving = True, None
    if not has_changed:
        _warn(plan)
        out.print(plain(f"{plan.file} is set up already. Nothing has changed."))
        return
    _show(plan)
    if plan.entry:
        out.print(plain(f"The servers are now in {plan.servers_file}."))
        out.print(plain(f"The old file is kept as {plan.backup}."))
    if saving:
        out.print(saving)
    out.print("Restart the client.")


def _apply(make: Callable[[], Plan]) -> Plan:
    """Claude Code saves its config all the time, so a plan may have to be made again."""
    for _ in range(_TRIES - 1):
        with suppress(ChangedMeanwhile):
            (plan := make()).apply()
            return plan
    (plan := make()).apply()
    return plan


def _combine(plan: Plan, later: Plan) -> None:
    plan.given_back += [name for name in later.given_back if name not in plan.taken]
    plan.taken = [name for name in plan.taken if name not in later.given_back]
    plan.warnings += [each for each in later.warnings if each not in plan.warnings]
    plan.entry = later.entry


def _warn(plan: Plan) -> None:
    for warning in plan.warnings:
        out.print(plain(f"warning: {warning}", "yellow"))


def _show(plan: Plan) -> None:
    """Names alone, as the entries may hold secrets."""
    _warn(plan)
    out.print(plain(f"In {plan.file}:", "bold"))
    for name in plan.taken:
        out.print(plain(f"- {name}", "red"))
    for name in plan.given_back:
        out.print(plain(f"+ {name}", "green"))
    if plan.entry is None:
        out.print(plain(f"- {plan.name}", "red"))
        return
    shown = {
        k: dict.fromkeys(v, "...") if isinstance(v, dict) else v for k, v in plan.entry.items()
    }
    out.print(plain(f"+ {plan.name}: {json.dumps(shown)}", "green"))


def _is_trusted(servers: list[str]) -> bool:
    """A project's config may be a stranger's, and the client would have asked before running it."""
    out.print(plain(f"warning: the client has yet to approve: {', '.join(servers)}.", "yellow"))
    if not (sys.stdin and sys.stdin.isatty()):
        out.print("So nothing is started now, and the client will ask about the gateway.")
        return False
    if not typer.confirm("Do you trust this project?"):
        raise ValueError("Nothing has changed. Approve its servers in the client first.")
    return True


async def _measure(plan: Plan) -> tuple[dict[str, list[str]], str]:
    """Start each server once. Return the names of their tools, and what the gateway saves."""
    async with started(runtime := ToolRuntime(), plan.servers_file) as servers:
        tools = {n: [tool.name for tool in u.offer.tools] for n, u in servers.upstreams.items()}
        full = declared_bytes(schemas := runtime.schemas())
        with Palette(runtime) as palette:
            small = request_bytes(palette, runtime.agents.create("setup"))
            small += 2 * declared_bytes([tool_call_schema()])
    count = f"{len(schemas):,} tool{'' if len(schemas) == 1 else 's'}"
    if plan.client.has_tool_search:
        gain = "This client has a tool search too, so expect no smaller requests."
        return tools, f"The servers, with {count}, now start only when they are called. {gain}"
    text = f"{count} took {full:,} bytes of each request. Now they take {small:,}"
    if small > full:
        return (
            tools,
            f"{text}. With so few, the gateway costs more than it saves. --undo takes it out.",
        )
    return tools, f"{text}: {full - small:,} bytes saved."
