"""Fixtures for real databases."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import pytest

from tests.helpers import free_port, wait_until

_numbers = count()


class Postgres:
    """A real server on loopback, in a folder of its own."""

    def __init__(self):
        initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
        self._bin, self.port = os.path.dirname(os.path.realpath(initdb)), free_port()
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self.folder = tempfile.mkdtemp()
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "--no-sync", "-A", "trust", "-U", "palette", "-E", "UTF8", "data")

    def control(self, action):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -F"
        self._run("pg_ctl", action, "-w", "-D", "data", "-l", "log", "-o", options)

    def new_database(self, encoding="UTF8"):
        name = f"journal{next(_numbers)}"
        server = "-h", "127.0.0.1", "-p", str(self.port), "-U", "palette"
        self._run("createdb", *server, "-E", encoding, "-T", "template0", "-l", "C", name)
        return f"postgresql://palette:hunter2@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [f"{self._bin}/{program}", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    server.control("start")
    yield server
    server.control("stop")
    shutil.rmtree(server.folder)


@pytest.fixture
def pgbouncer(postgres):
    """The URL of a new database behind a real PgBouncer, in transaction mode."""
    port, folder = free_port(), Path(postgres.folder)
    (folder / "users").write_text('"palette" ""\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = trust\n"
        f"auth_file = {folder}/users\npool_mode = transaction\ndefault_pool_size = 1\n"
    )
    program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    with subprocess.Popen([program, "-q", folder / "pgbouncer.ini"], user=postgres.user) as pool:
        wait_until(lambda: is_listening(port))
        yield postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
        pool.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.external)])
def where(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "new" / "palette.db")
    return request.getfixturevalue("postgres").new_database()
