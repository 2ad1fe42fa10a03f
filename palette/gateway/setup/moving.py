"""Decides which servers move and which go back, before any file is touched."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from palette.clients.mentions import without
from palette.files import problems, reading
from palette.gateway.setup.editing import edited, is_same
from palette.gateway.setup.entry import gateway_entry
from palette.gateway.setup.plan import Plan, read_plans
from palette.mcp.config import Source
from palette.mcp.entry import Entry
from palette.mcp.moved import rules_for


class Options(NamedTuple):
    client: str
    file: Path | None = None
    server: str | None = None
    journal: bool | None = None


def plan_move(options: Options, tools: Mapping[str, Collection[str]] = {}) -> Plan:
    """Plan to move the servers that no rule holds back, and to give back those that one does.

    Args:
        options: What the user has asked for.
        tools: Each server's, as far as they are known.

    Raises:
        ValueError: It cannot be done.
    """
    plan = _choose(options, lambda each: each.present | each.moved.servers)
    present, origin = plan.present, plan.moved.palette
    if plan.name in present and not plan.has_gateway:
        raise ValueError(
            f"{plan.file} has a server named {plan.name!r} already. Rename or remove it."
        )
    if plan.moved.servers and not plan.has_gateway:
        _start_afresh(plan)
    is_new = origin.version == 1 or not plan.has_gateway
    origin.version = 2
    rules = rules_for(plan.client, plan.place, plan.table, plan.name, origin.waived)
    if rules.distrust:
        raise ValueError(
            f"{rules.distrust[0].file} says not to trust this folder. Nothing has changed."
        )
    source = Source(plan.client, plan.place, plan.table, rules, was_set_up=True)
    arriving = {n: e for n, e in present.items() if n != plan.name and not _is_stub(plan, n)}
    earlier, variables = plan.moved.servers.copy(), list[str]()
    for name, fields in (earlier | arriving).items():
        if name in arriving and options.server not in (None, name):
            continue
        entry, obstacle = _read_entry(source, name, fields)
        ruling = rules.against_moving(name, fields, tools.get(name, ()))
        if ruling and name == options.server:
            origin.waived[name] = sorted({*origin.waived.get(name, ()), *(r.id for r in ruling)})
            files = ", ".join(dict.fromkeys(str(each.file) for each in ruling))
            plan.warnings.append(f"For {name}, what {files} says no longer holds.")
        elif ruling and options.server is None and not (obstacle and name in arriving):
            where = f"{ruling[0].file}, at `{'.'.join(ruling[0].keys[:2])}`,"
            obstacle = f"{where} may have a rule for it. --server {name} waives that"
            if name not in arriving:
                plan.given_back.append(name)
                plan.warnings.append(f"{name} goes back: {obstacle}.")
                continue
        if name in arriving and obstacle:
            plan.warnings.append(f"{name} stays where it is: {obstacle}.")
            continue
        variables += entry.variable_names if entry else []
        if name in arriving:
            _take(plan, name, fields)
    if not (plan.moved.servers or plan.given_back):
        raise ValueError(" ".join([f"{plan.file} has no server to move.", *plan.warnings]))
    journal = True if is_new and options.journal is None else options.journal
    old = present.get(plan.name, {})
    _edit(plan, gateway_entry(plan.client, old, plan.servers_file, variables, journal))
    return plan


def plan_undo(options: Options) -> Plan:
    """Plan to give the servers back. Raises ValueError if it cannot be done."""
    plan = _choose(options, lambda each: each.moved.servers)
    if not plan.moved.servers:
        raise ValueError(f"There is nothing to undo: `palette setup` has not changed {plan.file}.")
    plan.given_back = [name for name in plan.moved.servers if options.server in (None, name)]
    for name in plan.given_back:
        its = plan.moved.servers[name]
        if plan.present.get(name, its) != its and not _is_stub(plan, name):
            raise ValueError(
                f"{plan.file} and {plan.servers_file} both have {name!r}. Rename or remove one."
            )
    _edit(
        plan,
        plan.present.get(plan.name) or gateway_entry(plan.client, {}, plan.servers_file, [], None),
    )
    return plan


def _choose(options: Options, servers_of: Callable[[Plan], Collection[str]]) -> Plan:
    plans = read_plans(options.client, options.file)
    fitting = [p for p in plans if servers_of(p) and options.server in (None, *servers_of(p))]
    if options.server and not fitting:
        raise ValueError(f"No config of {options.client} has such a server: {options.server!r}.")
    tracked = [] if options.file else [each for each in fitting if each.is_tracked()]
    advice = [
        f"git tracks {p.file}, so it stays as it is, unless --file names it." for p in tracked
    ]
    fitting = [each for each in fitting if each not in tracked]
    if tracked and not fitting:
        raise ValueError(" ".join(advice))
    plan = (fitting or plans)[0]
    plan.warnings += advice
    for name in filter(partial(_is_stub, plan), plan.present):
        plan.moved.servers[name] |= without(plan.present[name], "enabled")
    for other in fitting[1:]:
        whose = "for this project" if other.table.project else "for all projects"
        is_shadowed = other.file == plan.file
        how = "in a folder that has none of its own" if is_shadowed else f"with --file {other.file}"
        plan.warnings.append(f"{other.file} has more servers, {whose}. For them, run this {how}.")
    return plan


def _start_afresh(plan: Plan) -> None:
    """The config was put back, or a run was cut short. So it alone says which servers exist."""
    if gone := [name for name in plan.moved.servers if name not in plan.present]:
        kept = f"{plan.servers_file}.old"
        plan.warnings.append(f"The config no longer has {', '.join(gone)}. That is kept in {kept}.")
    stubbed = {n: each for n, each in plan.moved.servers.items() if _is_stub(plan, n)}
    plan.moved.servers, plan.moved.palette.waived = stubbed, {}
    plan.starts_afresh = bool(gone) or not stubbed


def _read_entry(source: Source, name: str, fields: Any) -> tuple[Entry | None, str | None]:
    """Return the entry, and why the gateway could not run it as its client does."""
    try:
        entry = source.read_entry(name, fields)
    except ValidationError as error:
        return None, problems(error).removeprefix("top level: ")
    if entry is None:
        return None, "it is switched off"
    if entry.unknown_keys:
        return entry, f"the gateway cannot apply `{entry.unknown_keys[0]}`"
    if entry.needs_workspace and not source.table.project:
        return entry, "only the editor knows ${workspaceFolder}"
    return entry, None


def _take(plan: Plan, name: str, fields: Any) -> None:
    if plan.moved.servers.get(name, fields) != fields:
        plan.warnings.append(f"{name} replaces the server of that name that was moved before.")
    project = plan.table.project
    came_with_project = project and plan.file not in plan.client.user_configs(plan.place)
    if came_with_project and not plan.client.approves(plan.place, name):
        plan.unapproved.append(name)
    if came_with_project and not plan.taken:
        plan.warnings.append(
            f"{plan.file.name} will hold your own paths. If it is shared, do not commit that."
        )
    plan.moved.servers[name] = fields
    plan.taken.append(name)


def _is_stub(plan: Plan, name: str) -> bool:
    """Tell whether an entry is what a move has left behind, even if it has been edited since."""
    stored, entry = plan.moved.servers.get(name), plan.present.get(name)
    stub = stored and not plan.table.project and plan.client.stub(stored)
    if not (stub and isinstance(entry, dict)) or "args" in entry or entry == stored:
        return False
    return all(entry.get(key) == stub[key] for key in stub.keys() - {"enabled"})


def _edit(plan: Plan, gateway: dict[str, Any]) -> None:
    """Work out the config's new text."""
    servers, present = plan.moved.servers, plan.present
    wanted = {name: servers.pop(name) for name in plan.given_back}
    for name in plan.given_back:
        plan.moved.palette.waived.pop(name, None)
    wanted |= dict.fromkeys(plan.taken)
    for name, fields in servers.items():
        if not plan.table.project and (
            name in plan.taken or name not in present or _is_stub(plan, name)
        ):
            wanted[name] = plan.client.stub(fields)
    wanted[plan.name] = plan.entry = gateway if servers else None
    changes = {name: entry for name, entry in wanted.items() if present.get(name) != entry}
    if changes:
        plan.new_text = edited(plan.file, plan.old_text, plan.table.keys, changes)
    # The backup is exact, but must not take back what the user has changed since.
    if not servers and plan.backup.exists():
        with reading(plan.backup):
            original = plan.backup.read_bytes().decode()
            if is_same(plan.file, original, plan.new_text):
                plan.new_text = original
