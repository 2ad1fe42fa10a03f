"""One table of a client's servers, what an earlier run made of it, and how a change is written."""

import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from palette.clients import Client, Place, Table
from palette.clients.mentions import table_at
from palette.files import make_folder, reading, remove_leftovers, write_text
from palette.gateway.setup.entry import words_of
from palette.mcp.moved import Moved, servers_folder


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
    entry: dict[str, Any] | None = None
    """The gateway's, or None if it is to go."""
    warnings: list[str] = field(default_factory=list)
    starts_afresh: bool = False
    """Whether the files of an earlier run, which the config no longer uses, are to be set aside."""
    keeps_backup: bool = False
    """Whether the backup holds something that the config lacks after the last server is back."""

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
        """Tell whether an entry is what a move has left behind, even if it was edited since."""
        stored, entry = self.moved.servers.get(name), self.present.get(name)
        stub = stored and not self.table.project and self.client.stub(stored)
        if not (stub and isinstance(entry, dict)) or "args" in entry or entry == stored:
            return False
        return all(entry.get(key) == stub[key] for key in stub.keys() - {"enabled"})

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
        else:
            self.servers_file.unlink(missing_ok=True)
            if not self.keeps_backup:
                self.backup.unlink(missing_ok=True)

    def _write_before_the_config(self, before: dict[Path, str]) -> None:
        for file, text in before.items() if self.starts_afresh else ():
            names = (file.with_name(f"{file.name}.old{number or ''}") for number in count())
            write_text(next(name for name in names if not name.exists()), text, mode=0o600)
        if self.starts_afresh or self.backup not in before:
            write_text(self.backup, self.old_text, mode=0o600)
        is_in_use = self.servers_file in before and not self.starts_afresh
        earlier = Moved.read(self.servers_file).servers if is_in_use else {}
        both = Moved(palette=self.moved.palette, servers=earlier | self.moved.servers)
        write_text(self.servers_file, both.text(), mode=0o600)
