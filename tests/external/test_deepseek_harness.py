"""Needs deepseek-harness-sdk, and Linux with `unshare` and `ip`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.mcp.servers import config_file, serve_entry, shop

pytestmark = pytest.mark.external

HIDDEN = "mcp__shop__stock_level"
NATIVE = f"mcp__palette__{HIDDEN}"


@pytest.mark.parametrize(
    ("options", "call"),
    [([], ("mcp__palette__tool_call", {"name": HIDDEN})), (["--grow"], (NATIVE, {}))],
    ids=["fixed", "grow"],
)
def test_the_harness_finds_and_calls_a_hidden_tool(tmp_path, options, call):
    entry = serve_entry("--mcp-config", config_file(tmp_path, shop=shop(tmp_path)), *options)
    calls = [("mcp__palette__tool_search", {"query": "count goods"}), call]
    script = [Path(__file__).with_name("harness.py"), tmp_path, *map(json.dumps, (entry, calls))]
    command = ["unshare", "--map-root-user", "--net", sys.executable, *script]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    first, second, third = json.loads(run.stdout)
    descriptions = {tool["name"]: tool["description"] for tool in first["tools"]}
    assert "stock_level" in descriptions["mcp__palette__tool_search"]
    assert HIDDEN not in json.dumps(first)
    assert HIDDEN in json.dumps(second["messages"])
    assert (NATIVE in json.dumps(second["tools"])) == bool(options)
    assert options or first["tools"] == third["tools"]
    assert "7 left" in json.dumps(third["messages"])
