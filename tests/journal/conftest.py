import glob
import os
import shutil
import subprocess
import tempfile
from itertools import count

import pytest

from tests.mcp.servers import free_port

_numbers = count()


class Postgres:
    """A real server on loopback, in a folder of its own."""

    def __init__(self):
        initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
        self._bin, self._port = os.path.dirname(os.path.realpath(initdb)), free_port()
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self.folder = tempfile.mkdtemp()
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "--no-sync", "-A", "trust", "-U", "palette", "-E", "UTF8", "data")

    def control(self, action):
        options = f"-p {self._port} -h 127.0.0.1 -k {self.folder} -F"
        self._run("pg_ctl", action, "-w", "-D", "data", "-l", "log", "-o", options)

    def new_database(self):
        name = f"journal{next(_numbers)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self._port), "-U", "palette", name)
        return f"postgresql://palette:hunter2@127.0.0.1:{self._port}/{name}"

    def _run(self, program, *arguments):
        command = [f"{self._bin}/{program}", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, capture_output=True)


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    server.control("start")
    yield server
    server.control("stop")
    shutil.rmtree(server.folder)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.external)])
def where(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "new" / "palette.db")
    return request.getfixturevalue("postgres").new_database()
