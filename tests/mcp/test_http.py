"""`--http`: who is let in, and what its clients share."""

import subprocess
import sys

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.helpers import free_port
from tests.mcp.servers import call, config_file, listed, listening, search, shop

pytestmark = pytest.mark.slow

SERVE = [sys.executable, "-m", "palette", "serve"]
TOKEN = {"Authorization": "Bearer open-sesame"}


async def test_many_clients_share_one_process_and_each_needs_the_token(tmp_path):
    config, port = config_file(tmp_path, shop=shop(tmp_path)), free_port()
    command = [*SERVE, "--mcp-config", config, "--wait", "60", "--http", f"127.0.0.1:{port}"]
    with listening(port, command, PALETTE_TOKEN="open-sesame") as base:
        url = f"{base}/mcp"
        async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
            for headers, status in [
                ({}, 401),
                ({"Authorization": "Bearer wrong"}, 401),
                (TOKEN | {"Origin": "https://example.com"}, 403),
            ]:
                assert (await http.post(url, json={}, headers=headers)).status_code == status
            http.headers.update(TOKEN)
            async with (
                Client(streamable_http_client(url, http_client=http), cache=None) as new,
                Client(streamable_http_client(url, http_client=http), mode="legacy") as old,
            ):
                before = await listed(new)
                assert await search(new, "count goods") == await search(old, "count goods")
                assert await listed(new) == before
                ids = [(await call(c, "mcp__shop__whoami")).content[0].text for c in (new, old)]
                assert ids[0] == ids[1] and ids[0].isdecimal()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--http", "0.0.0.0:1"], "PALETTE_TOKEN"),
        (["--http", "8000"], "HOST:PORT"),
        (["--http", "127.0.0.1:1", "--grow"], "--grow"),
    ],
)
def test_an_unsafe_or_unclear_address_is_refused(tmp_path, monkeypatch, options, advice):
    monkeypatch.delenv("PALETTE_TOKEN", raising=False)
    command = [*SERVE, "--mcp-config", config_file(tmp_path), *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode and advice in done.stderr and "Traceback" not in done.stderr
