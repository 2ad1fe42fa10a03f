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


def test_a_bad_entry_keeps_its_server_and_a_new_rule_withholds_its_tool(runtime, load, tmp_path):
    def save(command, **more):
        local = {"type": "local", "command": command, "environment": entry["env"]}
        (draft := tmp_path / "draft").write_text(json.dumps({"mcp": {"shop": local}, **more}))
        return draft.replace(tmp_path / "opencode.json")

    entry, reloads, removed = shop(tmp_path), Queue(), []
    path = save(command := [entry["command"], *entry["args"]])
    with Watcher(load(), mcp_config=path, on_reload=reloads.put):
        save([])
        assert reloads.get(timeout=90).errors
        assert not runtime.execute_sync("mcp__shop__whoami").is_error
        runtime.signals.tools_changed.connect(
            lambda _, **names: removed.extend({*names["removed"]} - {*names["added"]})
        )
        save(command, permission={"shop_refund": "deny"})
        assert reloads.get(timeout=90).servers == ["shop"]
        assert removed == ["mcp__shop__refund"]
