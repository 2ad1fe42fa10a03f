"""One table of a client's servers, what an earlier run made of it, and how a change is written."""

import hashlib
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from palette.clients import CLIENTS, Client, Place, Table
from palette.clients.mentions import table_at
from palette.files import make_folder, read_document, reading, remove_leftovers, write_text
from palette.gateway.setup.entry import words_of
from palette.mcp.moved import Moved, Origin, all_moved, servers_folder


@dataclass
class Plan:
    """What to do to one config.

    The moved servers and the backup may hold secrets, so they are the user's alone, and are kept
    outside any project.
    """

    client: Client
    place: Place
    table: Table
    old_text: str
    servers_file: Path
    moved: Moved
    """What the servers' file is to hold."""
    new_text: str = ""
    taken: list[str] = field(default_factory=list)
    given_back: list[str] = field(default_factory=list)
    unapproved: list[str] = field(default_factory=list)
    """The servers that came with the project, and that the user has never allowed."""
    entry: dict[str, Any] | None = None
    """The gateway's, or None if it is to go."""
    warnings: list[str] = field(default_factory=list)
    starts_afresh: bool = False
    """Whether the files of an earlier run, which the config no longer uses, are to be set aside."""

    @property
    def file(self) -> Path:
        return self.table.file

    @property
    def name(self) -> str:
        return self.moved.palette.name

    @property
    def present(self) -> dict[str, Any]:
        """The entries in the client's config."""
        return dict(table_at(self.place.read(self.file), *self.table.keys))

    @property
    def has_gateway(self) -> bool:
        return str(self.servers_file) in words_of(self.present.get(self.name))

    @property
    def backup(self) -> Path:
        return self.servers_file.with_name(f"{self.servers_file.stem}-{self.file.name}.backup")

    @property
    def is_change(self) -> bool:
        was = Moved.read(self.servers_file) if self.servers_file.exists() else None
        return self.new_text != self.old_text or was != self.moved

    def is_tracked(self) -> bool:
        """Tell whether git tracks the config. A repository's own settings run nothing in this."""
        file = self.file.resolve()
        command = [
            "git",
            "-c",
            "core.fsmonitor=false",
            "ls-files",
            "--error-unmatch",
            "--",
            file.name,
        ]
        with suppress(OSError):
            return not subprocess.run(command, cwd=file.parent, capture_output=True).returncode
        return False

    def apply(self) -> None:
        """Write the files. At any moment each server is in one of them, or in both.

        Raises:
            ValueError: A file cannot be written. All are then as they were.
            ChangedMeanwhile: The client has saved its config since it was read.
        """
        make_folder(servers_folder())
        ours = self.servers_file, self.backup
        for file in (self.file, *ours):
            remove_leftovers(file)
        with reading(servers_folder()):
            before = {file: file.read_bytes().decode() for file in ours if file.exists()}
        try:
            self._write_before_the_config(before)
            if self.new_text != self.old_text:
                write_text(self.file, self.new_text, replacing=self.old_text)
        except ValueError:
            for file in ours:
                if file in before:
                    write_text(file, before[file])
                else:
                    file.unlink(missing_ok=True)
            raise
        if self.entry:
            write_text(self.servers_file, self.moved.text())
        for file in () if self.entry else ours:
            file.unlink(missing_ok=True)

    def _write_before_the_config(self, before: dict[Path, str]) -> None:
        for file, text in before.items() if self.starts_afresh else ():
            write_text(file.with_name(f"{file.name}.old"), text, mode=0o600)
        if self.starts_afresh or self.backup not in before:
            write_text(self.backup, self.old_text, mode=0o600)
        is_in_use = self.servers_file in before and not self.starts_afresh
        earlier = Moved.read(self.servers_file).servers if is_in_use else {}
        both = Moved(palette=self.moved.palette, servers=earlier | self.moved.servers)
        write_text(self.servers_file, both.text(), mode=0o600)


def read_plans(name: str, file: Path | None) -> list[Plan]:
    """Return an empty plan for each table of servers that the client reads, the nearest first."""
    known = [each.name for each in CLIENTS.values() if each.entry]
    if name not in known:
        raise ValueError(
            f"{name!r} is no client that we know. Use one of: {', '.join(sorted(known))}."
        )
    client, place = CLIENTS[name], Place()
    configs = client.configs(place)
    if file:
        file = file.expanduser().absolute()
        file = next((each for each in configs if each.resolve() == file.resolve()), file)
        folder = file.parent.parent if file.parent.name.startswith(".") else file.parent
        configs = {file: configs.get(file, folder)}
    plans = []
    for path, project in configs.items():
        if file or path.is_file():
            here = place if not project or project in place.projects else Place(project)
            with reading(path):  # first, so that a save after it is noticed
                text = path.read_bytes().decode()
            here.documents[path] = read_document(path)
            plans += [
                _plan(client, here, each, text) for each in client.tables(path, project, here)
            ]
    if not plans:
        nearest = [path for path, project in configs.items() if project in (None, place.folder)]
        raise ValueError(
            f"Found none of {', '.join(map(str, nearest))}. Name the config with --file."
        )
    return plans


def _plan(client: Client, place: Place, table: Table, text: str) -> Plan:
    key = hashlib.sha256(ascii([str(table.file), *table.keys]).encode()).hexdigest()[:8]
    origin = Origin(
        client=client.name, file=table.file, project=table.project, name=_free_name(client, table)
    )
    file = servers_folder() / f"{client.name}-{key}.json"
    plan = Plan(client, place, table, text, file, Moved(palette=origin, servers={}), new_text=text)
    words = [word for entry in plan.present.values() for word in words_of(entry)]
    for other, moved in all_moved():  # the project may have been renamed since
        was = moved.palette.file
        if str(other) in words and (not was.exists() or was.samefile(table.file)):
            plan.servers_file = other
    if plan.servers_file.exists():
        earlier = Moved.read(plan.servers_file)
        plan.moved.servers, origin.name = earlier.servers, earlier.palette.name
        origin.version, origin.waived = earlier.palette.version, earlier.palette.waived
    # The user may have renamed the entry, which must never move behind itself.
    ours = (n for n, entry in plan.present.items() if str(plan.servers_file) in words_of(entry))
    origin.name = next(ours, origin.name)
    if plan.has_gateway and not plan.servers_file.exists():
        where = f"{plan.backup} has the config as it was" if plan.backup.exists() else "Remove it"
        raise ValueError(
            f"{plan.servers_file} is gone, which the entry {plan.name!r} needs. {where}."
        )
    return plan


def _free_name(client: Client, table: Table) -> str:
    """Pick the entry's name. A project's entry would hide the user's if both had the same."""
    origins = [moved.palette for _, moved in all_moved() if moved.palette.client == client.name]
    taken = {each.name for each in origins if _overlap(each.project, table.project)}
    names = (f"palette-{number}" if number > 1 else "palette" for number in count(1))
    return next(name for name in names if name not in taken)


def _overlap(one: Path | None, other: Path | None) -> bool:
    return not (one and other) or one.is_relative_to(other) or other.is_relative_to(one)
