"""Signing in, against the SDK's authorization server on loopback."""

import asyncio
import logging
import shlex
import sys
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from palette import ToolRuntime
from palette.mcp import connect
from tests.helpers import cli, free_port
from tests.mcp.servers import (
    HERE,
    call,
    config_file,
    gateway,
    journal,
    listening,
    search,
    shop,
)

pytestmark = pytest.mark.slow

BROWSER = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("vault"), free_port()
    command = [sys.executable, HERE / "vault.py", str(port)]
    with listening(port, command, JOURNAL=str(folder / "journal")) as url:
        yield {"url": f"{url}/mcp"}, folder


@pytest.fixture
def grants(vault):
    (vault[1] / "journal").write_text("")
    return lambda: journal(vault[1])


@pytest.fixture
def config(vault, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))  # a client gives the gateway only this
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home" / ".config"))
    monkeypatch.setenv("BROWSER", shlex.join([sys.executable, "-c", BROWSER, "%s"]))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return config_file(tmp_path, vault=vault[0])


async def run(*arguments):
    done = await asyncio.to_thread(cli, *arguments, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "secret" not in done.stdout + done.stderr
    return done.stdout


def stored(config):
    files = (config.parent / "home").rglob("*")
    return [file for file in files if file.is_file() and b"secret" in file.read_bytes()]


async def test_the_model_is_told_the_command_and_that_command_opens_the_server(
    config, vault, grants
):
    config_file(config.parent, vault=vault[0], other=shop(config.parent))
    async with gateway(config, "--wait", 60) as client:
        assert (await call(client, "mcp__other__stock_level")).content[0].text == "7 left"
        told = await search(client, "balance")
        assert "mcp__vault__balance" not in told
        assert grants() == []
        program, *arguments = shlex.split(told.partition("The user must run: ")[2].splitlines()[0])
        assert program == "palette"
        assert "Signed in: vault." in await run(*arguments)
        assert "mcp__vault__balance" in await search(client, "balance")
        assert (await call(client, "mcp__vault__balance")).content[0].text == "42 coins"
    assert "secret" not in (config.parent / "stderr").read_text()


async def test_tokens_are_private_refreshed_automatically_and_gone_after_logout(
    config, grants, caplog
):
    caplog.set_level(logging.DEBUG)
    await run("login", "vault", "--mcp-config", config)
    (file,) = stored(config)
    assert file.stat().st_mode & 0o077 == file.parent.stat().st_mode & 0o077 == 0

    for _ in range(2):  # the second needs the refresh token that the first has stored
        async with connect(runtime := ToolRuntime(), config):
            await runtime.execute("mcp__vault__expire", {})
            assert (await runtime.execute("mcp__vault__balance", {})).text == "42 coins"
    assert grants() == ["authorized", "refreshed", "refreshed"]

    async with connect(runtime, config, scope=runtime.agents.create("tenant")) as servers:
        assert "refused the credentials" in servers.problems["vault"]

    async with connect(runtime, config):
        assert "Signed out: vault." in await run("logout", "vault", "--mcp-config", config)
        assert "palette login vault" in (await runtime.execute("mcp__vault__balance", {})).text
    assert "revoked" in grants()
    assert stored(config) == []
    assert "secret" not in caplog.text


async def test_a_sign_in_that_the_server_ends_can_be_renewed_without_a_restart(config):
    await run("login", "vault", "--mcp-config", config)
    async with connect(runtime := ToolRuntime(), config):
        await runtime.execute("mcp__vault__ban", {})
        for _ in range(2):
            assert "palette login vault" in (await runtime.execute("mcp__vault__balance", {})).text
        await run("login", "vault", "--mcp-config", config)
        assert (await runtime.execute("mcp__vault__balance", {})).text == "42 coins"


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_function_gives_the_headers_of_each_request(config, caplog, is_async):
    caplog.set_level(logging.DEBUG)
    headers = {"Authorization": "Bearer secret-service"}

    async def later():
        return headers

    auth = {"vault": later if is_async else lambda: headers}
    async with connect(runtime := ToolRuntime(), config, auth=auth):
        assert (await runtime.execute("mcp__vault__balance", {})).text == "42 coins"
        headers["Authorization"] = "Bearer secret-stale"
        refused = await runtime.execute("mcp__vault__balance", {})
        assert "refused the credentials" in refused.text
        headers["Authorization"] = "Bearer secret-service"
        assert (await runtime.execute("mcp__vault__balance", {})).text == "42 coins"
    assert "secret" not in caplog.text + refused.text


def test_login_to_a_server_that_is_down_says_so(config):
    config_file(config.parent, down={"url": f"http://127.0.0.1:{free_port()}/mcp"})
    done = cli("login", "down", "--mcp-config", config, timeout=120)
    assert done.returncode != 0
    assert "Cannot sign in to 'down'" in done.stderr
    assert "Traceback" not in done.stderr


async def test_a_stored_sign_in_does_not_stand_in_for_a_configured_token(config, vault):
    await run("login", "vault", "--mcp-config", config)
    entry = vault[0] | {"headers": {"Authorization": "Bearer stale"}}
    async with connect(ToolRuntime(), config_file(config.parent, vault=entry)) as servers:
        assert "refused the credentials" in servers.problems["vault"]


async def test_login_works_after_the_server_has_forgotten_the_registration(config, vault):
    for _ in range(2):
        assert "Signed in" in await run("login", "vault", "--mcp-config", config)
        urlopen(vault[0]["url"].replace("/mcp", "/forget")).close()


async def test_an_entry_can_give_a_client_id(config, vault, grants):
    given = {"clientId": "given", "callbackPort": urlsplit(vault[0]["url"]).port + 1}
    config_file(config.parent, vault=vault[0] | {"oauth": given})
    await run("login", "vault", "--mcp-config", config)
    async with connect(runtime := ToolRuntime(), config):
        await runtime.execute("mcp__vault__expire", {})
        assert (await runtime.execute("mcp__vault__balance", {})).text == "42 coins"
    assert grants() == ["given", "authorized", "refreshed"]


async def test_a_damaged_store_loses_only_the_sign_ins_and_login_repairs_it(config):
    await run("login", "vault", "--mcp-config", config)
    stored(config)[0].write_bytes(b"SQLite format 3\0" + b"\x10" * 3000)
    async with connect(ToolRuntime(), config) as servers:
        assert "palette login vault" in servers.problems["vault"]
    await run("login", "vault", "--mcp-config", config)
    async with connect(ToolRuntime(), config) as servers:
        assert servers.problems == {}
