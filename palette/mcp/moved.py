"""The files in which `palette setup` keeps the servers that it has moved."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, field_validator

from palette.clients import CLIENTS, Client, Place, Rules, Table
from palette.files import read_document, reading
from palette.folders import config_folder


class Origin(BaseModel):
    """Where the servers came from. Version 2 adds `waived`."""

    version: Literal[1, 2] = 2
    client: str
    file: Path
    project: Path | None = None
    """Where they apply. None for the user's own, which apply everywhere."""
    name: str = "palette"
    """Of the gateway's entry."""
    waived: dict[str, list[str]] = {}
    """For each server that was moved by name, the rules that would have kept it."""

    @field_validator("client")
    @classmethod
    def _check_client(cls, name: str) -> str:
        if name not in CLIENTS:
            raise ValueError(f"use one of {', '.join(CLIENTS)}")
        return name


class Moved(BaseModel):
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
    """A file that cannot be read is an error only for its own gateway."""
    for file in sorted(servers_folder().glob("*.json")):
        with suppress(ValueError):
            yield file, Moved.read(file)


def rules_for(
    client: Client,
    place: Place,
    table: Table,
    gateway: str,
    waived: Mapping[str, list[str]],
    added_again: Collection[str] = (),
) -> Rules:
    others = {
        file: moved.servers
        for file, moved in all_moved()
        for origin in [moved.palette]
        if origin.client == client.name and origin.project in (None, *place.projects)
        if (origin.file, origin.project) != (table.file, table.project) and origin.file.exists()
    }
    return Rules(client, place, table, gateway, {**others, table.file: added_again}, waived)
