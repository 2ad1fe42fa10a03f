"""Fills in a plan with the servers to move or to move back. No file is written here."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from palette.files import reading
from palette.gateway.setup.editing import edited, holds_all_of, with_setting, without_setting
from palette.gateway.setup.entry import gateway_entry, with_timeout
from palette.gateway.setup.plan import Plan, aside_path
from palette.gateway.setup.survey import Candidate
from palette.mcp_apps.mentions import without


def plan_move(
    plan: Plan,
    candidates: Mapping[str, Candidate],
    names: Collection[str],
    waived_files: Collection[Path] = (),
    journal: bool | None = None,
) -> None:
    """Plan to move the named servers. The caller must have checked that they may move.

    Args:
        plan: An empty plan.
        candidates: The result of `survey` for this plan.
        names: The servers to move. A server that has already moved only gets the new waivers.
        waived_files: The files whose rules the user waives for these servers.
        journal: Switches the journal on or off. With None, it is on for a new gateway.
    """
    origin = plan.moved.palette
    if journal is None and (origin.version == 1 or not plan.has_gateway):
        journal = True
    old_entry = plan.present.get(plan.name, {})
    if origin.version < 3:  # older entries had `required`, so a failing gateway stopped its client
        old_entry = without(old_entry, "required")
    origin.version = 3
    _keep_edits_to_stubs(plan)
    if not plan.has_gateway:
        _start_afresh(plan)
    for name in names:
        _take(plan, candidates[name], waived_files)
    entries = [candidates[name].entry for name in plan.moved.servers if name in candidates]
    variables = [name for entry in filter(None, entries) for name in entry.variable_names]
    gateway = gateway_entry(plan.client, old_entry, plan.servers_file, variables, journal)
    timeouts = [entry.tool_timeout_sec or 0 for entry in filter(None, entries)]
    _edit(plan, with_timeout(plan.client, gateway, max(timeouts, default=0)))


def plan_undo(plan: Plan, names: Collection[str] = ()) -> None:
    """Plan to move the named servers back, or all. Raises ValueError if an entry would be lost."""
    _keep_edits_to_stubs(plan)
    plan.given_back = [name for name in plan.moved.servers if name in names or not names]
    for name in plan.given_back:
        if not plan.has_moved(name) and plan.present[name] != plan.moved.servers[name]:
            raise ValueError(
                f"{plan.file} and {plan.servers_file} both have {name!r}. Rename or remove one."
            )
    entry = plan.present.get(plan.name) if plan.has_gateway else None
    _edit(plan, entry or gateway_entry(plan.client, {}, plan.servers_file, [], None))
    if plan.entry is None and plan.backup.exists():
        _compare_with_backup(plan)


def _keep_edits_to_stubs(plan: Plan) -> None:
    """Copy the user's edits of a stub into the moved server's entry."""
    for name in [*filter(plan.is_stub, plan.present)]:
        edits = without(plan.present[name], "enabled")
        plan.moved.servers[name] = _with_edits(plan.moved.servers[name], edits)


def _with_edits(entry: dict[str, Any], edits: Mapping[str, Any]) -> dict[str, Any]:
    """A stub does not show the entry's own limits, so an edit adds to them and lifts none."""
    edited_entry = entry | dict(edits)
    for key in entry.keys() & edits.keys():
        match key, entry[key], edits[key]:
            case "disabled_tools", list(old), list(new):
                edited_entry[key] = [*old, *(tool for tool in new if tool not in old)]
            case "enabled_tools", list(old), list(new):
                edited_entry[key] = [tool for tool in old if tool in new]
            case _, dict(old), dict(new):
                edited_entry[key] = _with_edits(old, new)
    return edited_entry


def _start_afresh(plan: Plan) -> None:
    """Discard the moved servers and waivers that an earlier run left behind.

    A config without a gateway may have been restored from a copy, so only that config decides which
    servers exist.
    """
    if gone := [name for name in plan.moved.servers if name not in plan.present]:
        kept = aside_path(plan.servers_file)
        plan.warnings.append(f"The config no longer has {', '.join(gone)}. That is kept in {kept}.")
    stubbed = {name: each for name, each in plan.moved.servers.items() if plan.is_stub(name)}
    plan.moved.servers, plan.moved.palette.waived = stubbed, {}
    plan.starts_afresh = bool(gone) or not stubbed


def _take(plan: Plan, server: Candidate, waived_files: Collection[Path]) -> None:
    """Record the waivers for a server, and add it to the moved servers."""
    name, waived = server.name, plan.moved.palette.waived
    remaining = server.rules_outside(waived_files)
    if ids := [rule.id for rule in server.rules if rule not in remaining]:
        waived[name] = sorted({*waived.get(name, ()), *ids})
    if server.has_moved:
        return
    if plan.moved.servers.get(name, server.fields) != server.fields:
        plan.warnings.append(f"{name} replaces the server of that name that was moved before.")
    plan.moved.servers[name] = server.fields
    plan.taken.append(name)


def _edit(plan: Plan, gateway: dict[str, Any]) -> None:
    """Compute the config's new text."""
    servers, present = plan.moved.servers, plan.present
    is_stubbed = not plan.table.project
    gone = [name for name in servers if name in plan.taken or plan.has_moved(name)]
    wanted = {name: plan.client.stub(servers[name]) if is_stubbed else None for name in gone}
    for name in plan.given_back:
        wanted[name] = servers.pop(name)
        plan.moved.palette.waived.pop(name, None)
    wanted[plan.name] = plan.entry = gateway if servers else None
    if changes := {name: entry for name, entry in wanted.items() if present.get(name) != entry}:
        plan.new_text = edited(plan.file, plan.old_text, plan.table.keys, changes)
    if line := plan.client.setting_line:
        change_setting = with_setting if servers else without_setting
        plan.new_text = change_setting(plan.new_text, line)


def _compare_with_backup(plan: Plan) -> None:
    """Restore the backup's exact text, unless that would undo the user's later changes.

    The backup is kept if it has a value or comment that the restored config lacks.
    """
    with reading(plan.backup):
        original = plan.backup.read_bytes().decode()
        if holds_all_of(plan.file, original, plan.new_text, same_data=True):
            plan.new_text = original
        plan.keeps_backup = not holds_all_of(plan.file, plan.new_text, original)
