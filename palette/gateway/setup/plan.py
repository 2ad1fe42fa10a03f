"""A planned change to one table of a client's servers, and how to write it safely.

A change touches two files: the client's config and the moved-servers file. So that a crash loses no
server, the moved-servers file first gets both its old and its new servers. Then the config is
written, and only then does the moved-servers file get its final content.
"""

import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from palette.files import make_folder, reading, remove_leftovers, write_text
from palette.gateway.setup.entry import command_line_of
from palette.mcp.moved import Moved, servers_folder
from palette.mcp_apps import Client, Place, Table
from palette.mcp_apps.mentions import table_at


@dataclass
class Plan:
    """The changes to make to one config.

    The moved servers and the backup may hold secrets, so only the user can read their files, which
    are kept outside any project.
    """

    client: Client
    place: Place
    table: Table
    old_text: str
    servers_file: Path
    moved: Moved
    """The new content of `servers_file`."""
    new_text: str = ""
    taken: list[str] = field(default_factory=list)
    """The servers that this plan moves behind the gateway."""
    given_back: list[str] = field(default_factory=list)
    """The servers that this plan moves back to the client's config."""
    entry: dict[str, Any] | None = None
    """The gateway's entry, or None if it is to be removed."""
    warnings: list[str] = field(default_factory=list)
    starts_afresh: bool = False
    """Whether to set aside the files of an earlier run, which the config no longer uses."""
    keeps_backup: bool = False
    """Whether to keep the backup after a full undo, as it has something that the config lacks."""

    @property
    def file(self) -> Path:
        return self.table.file

    @property
    def name(self) -> str:
        """The name of the gateway's entry."""
        return self.moved.palette.name

    @property
    def present(self) -> dict[str, Any]:
        """The entries in the client's config."""
        return dict(table_at(self.place.read(self.file), *self.table.keys))

    @property
    def has_gateway(self) -> bool:
        return str(self.servers_file) in command_line_of(self.present.get(self.name))

    @property
    def backup(self) -> Path:
        return self.servers_file.with_name(f"{self.servers_file.stem}-{self.file.name}.backup")

    @property
    def is_change(self) -> bool:
        was = Moved.read(self.servers_file) if self.servers_file.exists() else None
        return self.new_text != self.old_text or was != self.moved

    @property
    def servers(self) -> dict[str, Any]:
        """Each server's entry, whether it is still in the client's config or has moved."""
        present = {n: e for n, e in self.present.items() if not self.is_stub(n)}
        moved = {n: e for n, e in self.moved.servers.items() if self.has_gateway or self.is_stub(n)}
        if self.has_gateway:
            del present[self.name]
        return moved | present

    def has_moved(self, name: str) -> bool:
        return name in self.moved.servers and (name not in self.present or self.is_stub(name))

    def is_stub(self, name: str) -> bool:
        """Return whether an entry is the placeholder left by a move, even if edited since."""
        stored, entry = self.moved.servers.get(name), self.present.get(name)
        stub = stored and not self.table.project and self.client.stub(stored)
        if not (stub and isinstance(entry, dict)) or "args" in entry or entry == stored:
            return False
        return all(entry.get(key) == stub[key] for key in stub.keys() - {"enabled"})

    def is_tracked(self) -> bool:
        """Return whether git tracks the config."""
        file = self.file.resolve()
        # Disable fsmonitor, through which an untrusted repository's settings could run a program.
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
        """Write the files, in an order that keeps each server in at least one of them.

        Raises:
            ValueError: A file cannot be written. Unless the config has been written already, the
                earlier writes are rolled back.
            ChangedMeanwhile: The client has saved its config since it was read.
        """
        make_folder(servers_folder())
        stored_files = self.servers_file, self.backup
        for file in (self.file, *stored_files):
            remove_leftovers(file)
        with reading(servers_folder()):
            before = {file: file.read_bytes().decode() for file in stored_files if file.exists()}
        set_aside = {aside_path(file): text for file, text in before.items() if self.starts_afresh}
        try:
            for file, text in set_aside.items():
                write_text(file, text, mode=0o600)
            self._write_before_the_config(before)
            if self.new_text != self.old_text:
                write_text(self.file, self.new_text, replacing=self.old_text)
        except ValueError:
            for file in (*stored_files, *set_aside):
                if file in before:
                    write_text(file, before[file])
                else:
                    file.unlink(missing_ok=True)
            raise
        if self.entry:
            write_text(self.servers_file, self.moved.text())
        else:
            self.servers_file.unlink(missing_ok=True)
            if not self.keeps_backup:
                self.backup.unlink(missing_ok=True)

    def _write_before_the_config(self, before: dict[Path, str]) -> None:
        """Write the backup, and a moved-servers file with both the old and the new servers."""
        if self.starts_afresh or self.backup not in before:
            write_text(self.backup, self.old_text, mode=0o600)
        is_in_use = self.servers_file in before and not self.starts_afresh
        earlier = Moved.read(self.servers_file).servers if is_in_use else {}
        both = Moved(palette=self.moved.palette, servers=earlier | self.moved.servers)
        write_text(self.servers_file, both.text(), mode=0o600)


def aside_path(file: Path) -> Path:
    """Return a free name under which to keep a file of an earlier run."""
    names = (file.with_name(f"{file.name}.old{number or ''}") for number in count())
    return next(name for name in names if not name.exists())
