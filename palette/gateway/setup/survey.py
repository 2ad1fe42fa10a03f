"""Works out what each server in a table would gain and lose behind the gateway."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from palette.files import problems
from palette.gateway.setup.plan import Plan
from palette.mcp.config import Source
from palette.mcp.entry import Entry
from palette.mcp.moved import rules_for
from palette.mcp_apps import Mention


@dataclass
class Candidate:
    """One server that might move behind the gateway.

    Attributes:
        fields: The server's entry, as written in the config.
        entry: The parsed entry, or None if it is invalid or disabled.
        obstacle: Why the server cannot move, even with waivers.
        rules: The client's rules that may concern it, and that the user has not waived.
        grants: The grants that let its tools run without approval, and that a move would end.
        is_approved: False if it comes from a project's config and the user has not approved it.
        is_blocked: Whether a rule may keep the client from starting it at all.
    """

    name: str
    fields: Any
    entry: Entry | None
    obstacle: str | None
    rules: list[Mention]
    grants: list[Mention]
    has_moved: bool
    is_approved: bool
    is_blocked: bool

    def rules_outside(self, waived_files: Collection[Path]) -> list[Mention]:
        """Return the rules that remain if the user waives those in some files."""
        waived = {file.expanduser().resolve() for file in waived_files}
        return [rule for rule in self.rules if waived.isdisjoint(_files_of(rule))]


def _files_of(rule: Mention) -> list[Path]:
    """Return the paths by which the user can waive a rule.

    A plugin's marketplace entry has a virtual path inside the marketplace's file, so that file
    counts too.
    """
    file = rule.file.resolve()
    return [file, file.parent] if file.parent.is_file() else [file]


def survey(plan: Plan, tools: Mapping[str, Collection[str]] = {}) -> dict[str, Candidate]:
    """Return a `Candidate` for each server, without starting any.

    Args:
        plan: An empty plan.
        tools: The names of each server's tools, as far as they are known.
    """
    waived = plan.moved.palette.waived if plan.has_gateway else {}
    rules = rules_for(plan.client, plan.place, plan.table, plan.name, waived)
    source = Source(
        plan.client, plan.place, plan.table, rules, was_set_up=True, withholds_tools=False
    )
    came_with_project = plan.table.project and plan.file not in plan.client.user_configs(plan.place)
    general_obstacle = _general_obstacle(plan, source)
    other_projects = [*_other_projects(plan, waived)]
    candidates = {}
    for name, fields in plan.servers.items():
        entry, obstacle = _read_entry(source, name, fields)
        needs_approval = came_with_project and not plan.has_moved(name)
        known = tools.get(name, ())
        against = rules.against_moving(name, fields, known)
        for other in other_projects:
            merged_fields, merged = other.with_overlays(name, fields)
            against += other.rules.against_moving(name, merged_fields, known, merged)
        candidates[name] = Candidate(
            name,
            fields,
            entry,
            obstacle=general_obstacle or obstacle,
            rules=[*dict.fromkeys(against)],
            grants=rules.grants_that_end(name, fields, known),
            has_moved=plan.has_moved(name),
            is_approved=not needs_approval or plan.client.approves(plan.place, name),
            is_blocked=any(rule.kind != "hook" for rule in rules.on_server(name, fields)),
        )
    return candidates


def _other_projects(plan: Plan, waived: Mapping[str, list[str]]) -> Iterator[Source]:
    """Yield a `Source` for each other project that the client knows.

    A user-level server applies in every project, and would be withheld in any project that has a
    rule for it.
    """
    folders = [] if plan.table.project else plan.client.known_projects(plan.place)
    for folder in map(Path, sorted(folders)):
        if folder != plan.place.folder and os.path.isdir(folder):
            place = replace(plan.place, folder=folder)  # the copy shares the cache of parsed files
            rules = rules_for(plan.client, place, plan.table, plan.name, waived)
            if not rules.distrust:
                yield Source(plan.client, place, plan.table, rules, was_set_up=True)


def _general_obstacle(plan: Plan, source: Source) -> str | None:
    """Return the reason why no server of this table can move, if there is one."""
    if source.rules.distrust:
        return f"{source.rules.distrust[0].file} says not to trust this folder"
    if source.rules.against_gateway:
        return f"the client would block the gateway, by {source.rules.against_gateway[0]}"
    if plan.name in plan.present and not plan.has_gateway:
        return f"{plan.file} has a server named {plan.name!r} already. Rename or remove that"
    return None


def _read_entry(source: Source, name: str, fields: Any) -> tuple[Entry | None, str | None]:
    """Return the parsed entry, and any reason why the gateway cannot run it as the client does."""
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
