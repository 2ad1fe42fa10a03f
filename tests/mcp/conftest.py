import logging
import sys
from functools import partial

import pytest

from palette.cli import main


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, folder in {"HOME": "", "XDG_CONFIG_HOME": ".config", "XDG_CACHE_HOME": "c"}.items():
        monkeypatch.setenv(name, str(tmp_path / "home" / folder))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "home"


@pytest.fixture
def command(monkeypatch, capfd):
    """Runs a command in this process, which saves a second each time, and gives its output."""

    def command(*arguments, code=0):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "argv", ["palette", *map(str, arguments)])
            patch.setattr(logging.getLogger(), "handlers", [])
            main()
        output = "".join(capfd.readouterr())
        assert stop.value.code == code, output
        return output

    return command


@pytest.fixture
def setup(command):
    return partial(command, "setup")


@pytest.fixture
def move(setup):
    """Runs `palette setup` for some servers, by default the one named `old`."""

    def move(client, *options, servers=("old",), code=0):
        named = [word for name in servers for word in ("--server", name)]
        return setup(client, *named, *options, code=code)

    return move
