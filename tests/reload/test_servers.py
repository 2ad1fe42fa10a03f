"""A watched MCP config."""

import json
from queue import Queue

import pytest

from palette.reload import Watcher
from tests.mcp.servers import shop

pytestmark = pytest.mark.slow


def test_only_the_servers_whose_entries_change_are_restarted(runtime, load, tmp_path):
    def write(**servers):
        (draft := tmp_path / "draft").write_text(json.dumps({"mcpServers": servers}))
        return draft.replace(tmp_path / "mcp.json")

    def process(server):
        return runtime.execute_sync(f"mcp__{server}__whoami").text

    entry, reloads = shop(tmp_path), Queue()
    path = write(kept=entry, edited=entry, dropped=entry)
    with Watcher(load(), mcp_config=path, on_reload=reloads.put):
        kept, edited = process("kept"), process("edited")
        write(kept=entry, edited=shop(tmp_path, MODE="new"), added=entry)
        assert reloads.get(timeout=90).servers == ["added", "dropped", "edited"]
        assert process("kept") == kept and process("edited") != edited
        assert runtime.get("mcp__added__whoami") and not runtime.get("mcp__dropped__whoami")
        path.write_text("{")
        assert reloads.get(timeout=90).errors and process("kept") == kept
    assert not runtime.get("mcp__kept__whoami")
