"""Finds a client's tables of servers, and the servers that `setup` has already moved from each."""

import hashlib
from itertools import count
from pathlib import Path

from palette.files import read_document, reading
from palette.gateway.setup.entry import command_line_of
from palette.gateway.setup.plan import Plan
from palette.mcp.moved import Moved, Origin, all_moved, servers_folder
from palette.mcp_apps import CLIENTS, Client, Place, Table


def read_plans(name: str, file: Path | None) -> list[Plan]:
    """Return an empty plan for each table of servers that the client reads, the nearest first."""
    client, place = _client(name), Place()
    configs = client.configs(place)
    if file:
        file = file.expanduser().absolute()
        file = next((each for each in configs if each.resolve() == file.resolve()), file)
        return _plans_in(client, file, configs.get(file) or client.project_of(file, place))
    existing = {path: project for path, project in configs.items() if path.is_file()}
    if not existing:
        nearest = [path for path, project in configs.items() if project in (None, place.folder)]
        raise ValueError(
            f"Found none of {', '.join(map(str, nearest))}. Name the config with --file."
        )
    return [plan for config in existing.items() for plan in _plans_in(client, *config)]


def read_again(plan: Plan) -> Plan:
    """Return a new, empty plan for the same table, from the files as they are now."""
    fresh = read_plans(plan.client.name, plan.file)
    return next((each for each in fresh if each.table.keys == plan.table.keys), fresh[-1])


def plans_to_undo(name: str, file: Path | None) -> list[Plan]:
    """Return the plans that have moved servers: for this folder, and for files named by --file."""
    client, place = _client(name), Place()
    origins = [moved.palette for _, moved in all_moved() if moved.palette.client == name]
    named = [each.file for each in origins if not client.project_of(each.file, place)]
    files = [file] if file else dict.fromkeys([*client.configs(place), *named])
    plans = [plan for each in files if file or each.is_file() for plan in read_plans(name, each)]
    if plans := [each for each in plans if each.moved.servers]:
        return plans
    elsewhere = ", ".join(str(each.project or each.file) for each in origins)
    hint = f" It has moved servers for {elsewhere}, so run this there." if elsewhere else ""
    raise ValueError(f"There is nothing to undo: `palette setup` has moved no server here.{hint}")


def _client(name: str) -> Client:
    known = [each.name for each in CLIENTS.values() if each.entry]
    if name not in known:
        raise ValueError(f"{name!r} is not a known client. Use one of: {', '.join(sorted(known))}.")
    return CLIENTS[name]


def _plans_in(client: Client, file: Path, project: Path | None) -> list[Plan]:
    place = Place()
    if project and project not in place.projects:
        place = Place(project)
    with reading(file):  # read the text first, so that `apply` notices any later save
        text = file.read_bytes().decode()
    place.documents[file] = read_document(file)
    return [_plan(client, place, table, text) for table in client.tables(file, project, place)]


def _plan(client: Client, place: Place, table: Table, text: str) -> Plan:
    key = hashlib.sha256(ascii([str(table.file), *table.keys]).encode()).hexdigest()[:8]
    origin = Origin(
        client=client.name, file=table.file, project=table.project, name=_free_name(client, table)
    )
    file = servers_folder() / f"{client.name}-{key}.json"
    plan = Plan(client, place, table, text, file, Moved(palette=origin, servers={}), new_text=text)
    words = [word for entry in plan.present.values() for word in command_line_of(entry)]
    for other, moved in all_moved():  # the project may have been renamed since
        was = moved.palette.file
        if str(other) in words and (not was.exists() or was.samefile(table.file)):
            plan.servers_file = other
    if plan.servers_file.exists():
        earlier = Moved.read(plan.servers_file)
        plan.moved.servers, origin.name = earlier.servers, earlier.palette.name
        origin.version, origin.waived = earlier.palette.version, earlier.palette.waived
    # The user may have renamed the gateway's entry. Find it, so that it is never moved itself.
    gateways = (
        n for n, entry in plan.present.items() if str(plan.servers_file) in command_line_of(entry)
    )
    origin.name = next(gateways, origin.name)
    if plan.has_gateway and not plan.servers_file.exists():
        where = f"{plan.backup} has the config as it was" if plan.backup.exists() else "Remove it"
        raise ValueError(
            f"{plan.servers_file} is gone, which the entry {plan.name!r} needs. {where}."
        )
    return plan


def _free_name(client: Client, table: Table) -> str:
    """Pick an unused name for the gateway's entry, so that a project's cannot hide the user's."""
    origins = [moved.palette for _, moved in all_moved() if moved.palette.client == client.name]
    taken = {each.name for each in origins if _overlap(each.project, table.project)}
    names = (f"palette-{number}" if number > 1 else "palette" for number in count(1))
    return next(name for name in names if name not in taken)


def _overlap(one: Path | None, other: Path | None) -> bool:
    """Return whether two projects' servers can be active together. None means all projects."""
    return not (one and other) or one.is_relative_to(other) or other.is_relative_to(one)
