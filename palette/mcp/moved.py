"""The moved-servers files, which hold the entries that `palette setup` took out of a config."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, field_validator

from palette.files import read_document, reading
from palette.folders import config_folder
from palette.mcp_apps import CLIENTS, Client, Place, Rules, Table


class Origin(BaseModel):
    """Where the servers came from. Version 2 adds `waived`, and 3 the fingerprints of hooks."""

    version: Literal[1, 2, 3] = 3
    client: str
    file: Path
    project: Path | None = None
    """The project in which the servers apply. None for user-level servers, which apply in all."""
    name: str = "palette"
    """The name of the gateway's entry in the client's config."""
    waived: dict[str, list[str]] = {}
    """For each server, the ids of the rules that the user has waived."""

    @field_validator("client")
    @classmethod
    def _check_client(cls, name: str) -> str:
        if name not in CLIENTS:
            raise ValueError(f"use one of {', '.join(CLIENTS)}")
        return name


class Moved(BaseModel):
    """The content of one moved-servers file."""

    palette: Origin
    servers: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> "Moved":
        document = read_document(file)
        with reading(file):
            return cls.model_validate(document)

    def text(self) -> str:
        return f"{json.dumps(self.model_dump(), indent=2, default=str)}\n"


def is_moved(document: Any) -> bool:
    match document:
        case {"servers": _, "palette": {"version": _}}:
            return True
    return False


def servers_folder() -> Path:
    return config_folder() / "servers"


def all_moved() -> Iterator[tuple[Path, Moved]]:
    """Yield each readable moved-servers file. A damaged one must break only its own gateway."""
    for file in sorted(servers_folder().glob("*.json")):
        with suppress(ValueError):
            yield file, Moved.read(file)


def moved_here() -> list[tuple[Path, Moved]]:
    """Return the files that apply in the current folder, those of the nearest project first."""
    place = Place()
    places = [*place.projects, None]
    projects = {file: (moved, origin_at(place, file, moved).project) for file, moved in all_moved()}
    here = [(file, moved) for file, (moved, project) in projects.items() if project in places]
    return sorted(here, key=lambda pair: places.index(projects[pair[0]][1]))


def origin_at(place: Place, file: Path, moved: Moved) -> Origin:
    """Return where the servers in `file` come from, as seen from a starting folder.

    A copied or renamed project still has the gateway's entry. The rules that count are then those
    of the copy, and not those of the folder in which `setup` ran.
    """
    origin = moved.palette
    if origin.project in (None, *place.projects):
        return origin
    client = CLIENTS[origin.client]
    for config, project in client.configs(place).items():
        if project and file.name in str(place.read(config)):
            return origin.model_copy(update={"file": config, "project": project})
    return origin


def is_in_servers_folder(config: object) -> bool:
    """Return whether a path looks like a moved-servers file, possibly from another machine."""
    is_path = isinstance(config, str | PathLike)
    return is_path and Path(str(config)).parent.parts[-2:] == servers_folder().parts[-2:]


def rules_for(
    client: Client,
    place: Place,
    table: Table,
    gateway: str,
    waived: Mapping[str, list[str]],
    added_again: Collection[str] = (),
) -> Rules:
    """Return the rules for a gateway's table, counting the servers of other gateways that apply.

    `added_again` names the moved servers that the user has since defined again in the client's
    config.
    """
    others = {}
    for file, moved in all_moved():
        origin = moved.palette
        applies_here = origin.client == client.name and origin.project in (None, *place.projects)
        is_this_table = (origin.file, origin.project) == (table.file, table.project)
        if applies_here and not is_this_table and origin.file.exists():
            others[file] = moved.servers
    return Rules(client, place, table, gateway, {**others, table.file: added_again}, waived)
