"""`--lazy`: servers are listed from a cache, and run only while they are used."""

import psutil
import pytest
from mcp import Client, StdioServerParameters

from tests.mcp.servers import (
    call,
    config_file,
    is_gone,
    listed,
    search,
    serve_entry,
    shop,
    until,
)

pytestmark = pytest.mark.slow


def lazy(config, *options):
    entry = serve_entry("--mcp-config", config, "--lazy", "--wait", "60", *options)
    entry["env"]["XDG_CACHE_HOME"] = str(config.parent / "cache")
    return Client(StdioServerParameters(**entry), cache=None)


def shops():
    children = psutil.Process().children(recursive=True)
    return [p for p in children if not is_gone(p) and "shop.py" in " ".join(p.cmdline())]


async def test_a_cached_server_runs_from_its_first_call_until_it_is_idle(tmp_path):
    config = config_file(tmp_path, shop=shop(tmp_path, API_KEY="hunter2-secret"))
    async with lazy(config) as client:
        cold = await listed(client)
    [cached] = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert "hunter2" not in cached.read_text()
    await until(lambda: not shops())

    async with lazy(config, "--idle", "0.5") as client:
        assert await listed(client) == cold
        assert "mcp__shop__stock_level" in await search(client, "count goods")
        assert not shops()
        first = psutil.Process(int((await call(client, "mcp__shop__whoami")).content[0].text))
        await until(lambda: is_gone(first))
        assert int((await call(client, "mcp__shop__whoami")).content[0].text) != first.pid


async def test_the_cache_is_keyed_by_the_entry_and_a_damaged_one_is_renewed(tmp_path):
    for region in ("north", "south"):
        async with lazy(config_file(tmp_path, shop=shop(tmp_path, REGION=region))) as client:
            before = await listed(client)
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert len(files) == 2
    for file in files:
        file.write_text("{")
    async with lazy(tmp_path / "mcp.json") as client:
        assert await listed(client) == before
    assert sorted(file.read_text() == "{" for file in files) == [False, True]


async def test_tool_read_runs_no_tool_that_has_ceased_to_be_read_only(tmp_path):
    config = config_file(tmp_path, shop=shop(tmp_path))
    async with lazy(config) as client:
        await listed(client)
    (tmp_path / "journal.writes").touch()
    async with lazy(config) as client:
        result = await client.call_tool("tool_read", {"name": "mcp__shop__whoami"})
    assert "no longer read-only" in result.content[0].text
