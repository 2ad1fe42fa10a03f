"""`--tools` with the list that a provider is sent."""

import json
import subprocess
import sys

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}


def test_the_lists_of_all_providers_are_searched(tmp_path):
    def function(name, key="parameters"):
        return {"name": name, "description": "Pay a customer back.", key: SCHEMA}

    entries = [
        {"type": "function", "function": function("chat")},
        {"type": "function", "function": {"name": "pay_back"}},
        {"type": "function", **function("responses")},
        function("anthropic", "input_schema"),
        {"functionDeclarations": [function("gemini", "parametersJsonSchema")]},
        {"type": "web_search"},
        {"googleSearch": {}},
        {"type": "custom", "name": "pay_back_freely"},
        {"toolSpec": {"name": "pay_back_bedrock", "inputSchema": {"json": SCHEMA}}},
    ]
    (path := tmp_path / "tools.json").write_text(f"// Saved by hand\n{json.dumps(entries)}")
    command = [sys.executable, "-m", "palette", "search", "pay back", "--json", "--tools", path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    for name in ("chat", "pay_back", "responses", "anthropic", "gemini", "pay_back_bedrock"):
        assert f'"{name}"' in done.stdout
    assert "web_search" in done.stderr
