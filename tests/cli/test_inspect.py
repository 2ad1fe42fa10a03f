"""`palette inspect` says whether a palette pays, and `--tools` takes the user's own objects."""

import json

import pytest

from tests.helpers import cli

pytestmark = pytest.mark.slow

APP = """
from palette import Palette, Tool, ToolRuntime

print("starting")
runtime = ToolRuntime()
for number in range({size}):
    text = "Do one thing. " * {words}
    runtime.register(Tool(name=f"tool_{{number}}", description=text, handler=lambda c: 1 / 0))
runtime.guard(lambda call: None if call.context else "Sign in first.")
Palette(runtime).load()
"""
API = """
import httpx2
from fastmcp import FastMCP

operation = {"operationId": "list_bills", "tags": ["finance"], "responses": {}}
document = {"openapi": "3.1.0", "info": {"title": "", "version": ""}}
document["paths"] = {"/bills": {"get": operation}}
client = httpx2.AsyncClient(base_url="http://127.0.0.1")
server = FastMCP.from_openapi(document, client, name="My Shop")
"""


def inspect(folder, size, words, *options):
    (folder / "app.py").write_text(APP.format(size=size, words=words))
    run = cli("inspect", "--tools", "app:runtime", *options, cwd=folder)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_many_tools_are_cheaper_with_the_palette(tmp_path):
    report = json.loads(inspect(tmp_path, 300, 70, "--json", "--tasks", 2))
    without, growing, fixed = report["conversations"]
    assert [each["requests"] for each in (without, growing, fixed)] == [4, 6, 6]
    assert without["bytes"] > 4 * report["bytes_without_palette"]
    assert [each["name"] for each in report["providers"]] == ["Anthropic", "OpenAI", "Gemini"]
    for provider in report["providers"]:
        plain, with_growing, with_fixed = provider["relative_cost"].values()
        assert max(with_fixed, with_growing) < plain == 1
        assert provider["verdict"].startswith("The palette saves")
        assert 0 < provider["settings"]["hide_above_bytes"] < report["bytes_without_palette"]


def test_a_request_under_geminis_minimum_is_not_counted_as_cached(tmp_path):
    report = json.loads(inspect(tmp_path, 50, 70, "--json"))
    anthropic, _, gemini = report["providers"]
    assert anthropic["cheapest"] == "with a fixed list"
    assert gemini["cheapest"] == "without the palette"
    setting = f"hide_above_bytes = {gemini['settings']['hide_above_bytes']}"
    (tmp_path / "palette.toml").write_text(setting)
    advised = json.loads(inspect(tmp_path, 50, 70, "--json", "--config", "palette.toml"))
    assert advised["providers"][2]["relative_cost"]["with a fixed list"] < 1.05


def test_a_few_small_tools_under_a_long_prompt_are_better_off_without_it(tmp_path):
    shown = inspect(tmp_path, 50, 6, "--prompt-bytes", 20_000, "--cached-price", 0.25)
    assert "20,000 bytes (--prompt-bytes)" in shown
    assert "0.25 for a cached token" in shown
    assert "Anthropic: No palette is cheapest." in shown


def test_a_command_keeps_the_guards_of_the_users_runtime(tmp_path):
    (tmp_path / "app.py").write_text(APP.format(size=1, words=1))
    commands = "spawn a\nsearch a tool_0\ncall a tool_0\n"
    run = cli("dev", "--tools", "app.py:runtime", cwd=tmp_path, input=commands)
    assert "Sign in first." in run.stdout


def test_an_openapi_file_gets_the_recipe_whose_tags_are_searchable(tmp_path):
    (tmp_path / "shop.yaml").write_text("openapi: 3.1.0\npaths: {}")
    assert "FastMCP.from_openapi" in cli("search", "x", "--tools", "shop.yaml", cwd=tmp_path).stderr
    (tmp_path / "api.py").write_text(API)
    run = cli("search", "finance", "--tools", "api:server", "--json", cwd=tmp_path)
    assert json.loads(run.stdout)["newlyUnlocked"] == ["mcp__my-shop__list_bills"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("absent:runtime", "Cannot import absent"),
        ("app:absent", "has no attribute 'absent'"),
        ("app:number", "is a int. Name a ToolRuntime"),
        ("app.py", "--tools module:attribute"),
    ],
)
def test_a_wrong_reference_gets_one_message(tmp_path, source, cause):
    (tmp_path / "app.py").write_text("number = 1")
    run = cli("inspect", "--tools", source, cwd=tmp_path)
    assert run.returncode == 1
    assert cause in run.stderr
    assert "Traceback" not in run.stderr


def test_a_tool_that_is_set_aside_is_warned_of_once(tmp_path):
    tools = [{"name": "odd", "inputSchema": {"properties": {"a": {"$ref": "https://a.test/b"}}}}]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    assert cli("inspect", "--tools", tmp_path / "tools.json").stderr.count("is set aside") == 1
