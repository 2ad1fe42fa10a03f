"""`palette setup`, in a home and a project of its own."""

import asyncio
import io
import json
import logging
import re
import stat
import sys
import tomllib
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from palette import ToolRuntime
from palette.cli import main
from palette.files import parse_jsonc
from palette.mcp import connect
from tests.helpers import sees
from tests.mcp.servers import call, rough, search

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The paths are those of Linux.")

SECRET = "hunter2-s3cret"
CONFIGS = {
    "claude-code": ("~/.claude.json", "mcpServers"),
    "claude-desktop": ("~/.config/Claude/claude_desktop_config.json", "mcpServers"),
    "codex": ("~/.codex/config.toml", "mcp_servers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".vscode/mcp.json", "servers"),
    "gemini": ("~/.gemini/settings.json", "mcpServers"),
    "opencode": ("opencode.jsonc", "mcp"),
}
JSON = """// Mine
{
    "theme": "dark", /* for now */
    "KEY": {
        "off": {"command": "x", "enabled": false}, // too slow
        // The old one
        "old": ENTRY,
    },
    "zoom": 2
}
"""
TOML = """# Mine
theme = "dark" # for now
zoom = 2

# The old one
[mcp_servers.old]
command = COMMAND # a full path
args = [
  SCRIPT,
]

[mcp_servers.old.env]
TOKEN = "SECRET"

[mcp_servers.off]
enabled = false # too slow
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, folder in {"HOME": "", "XDG_CONFIG_HOME": ".config", "XDG_CACHE_HOME": "c"}.items():
        monkeypatch.setenv(name, str(tmp_path / "home" / folder))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "home"


@pytest.fixture
def setup(monkeypatch, capfd):
    """Runs the command in this process, which saves a second each time, and gives its output."""

    def setup(*arguments, code=0):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "argv", ["palette", "setup", *map(str, arguments)])
            patch.setattr(logging.getLogger(), "handlers", [])
            main()
        output = "".join(capfd.readouterr())
        assert stop.value.code == code, output
        return output

    return setup


def write(name, content, **options):
    (path := Path(name).expanduser().absolute()).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), **options)
    return path


def read(path):
    return (tomllib.loads if path.suffix == ".toml" else parse_jsonc)(path.read_text("utf-8-sig"))


def spelt(client, entry):
    if client != "opencode":
        return entry
    command = [entry["command"], *entry["args"]]
    return {"type": "local", "command": command, "environment": entry["env"]}


def config_of(client, **options):
    (name, key), entry = CONFIGS[client], rough(TOKEN=SECRET)
    text = TOML.replace("SECRET", SECRET) if client == "codex" else JSON.replace("KEY", key)
    values = {"ENTRY": spelt(client, entry), "COMMAND": sys.executable, "SCRIPT": entry["args"][0]}
    return write(
        name, re.sub("|".join(values), lambda m: json.dumps(values[m[0]]), text), **options
    )


def words(entry):
    return entry["command"] if "args" not in entry else [entry["command"], *entry["args"]]


def behind(entry):
    return read(Path(words(entry)[-1]))["servers"]


def offered(entry):
    async def names():
        async with connect(runtime := ToolRuntime(), words(entry)[-1]):
            return {name.rpartition("__")[2] for name in sees(runtime)}

    return asyncio.run(names())


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("client", CONFIGS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_each_client_goes_behind_the_gateway_and_back(client, encoding, newline, setup, tmp_path):
    path, key = config_of(client, encoding=encoding, newline=newline), CONFIGS[client][1]
    path.chmod(0o640)
    before, old = files(tmp_path), read(path)

    output = setup(client, "--dry-run")
    assert "- old\n+ palette: " in output and files(tmp_path) == before

    output += setup(client)
    assert "4 tools took" in output and "off stays where it is" in output and SECRET not in output
    entry = read(path)[key]["palette"]
    assert read(path) == old | {key: {"off": old[key]["off"], "palette": entry}}
    assert words(entry)[0] == sys.executable and "--lazy" in words(entry)
    assert behind(entry) == {"old": old[key]["old"]}
    text = path.read_bytes().decode()
    assert all(comment in text for comment in ("Mine", "for now", "The old one"))
    assert re.search(r"false(}, //| #) too slow", text)
    assert text.startswith("\ufeff") == (encoding == "utf-8-sig")
    assert set(re.findall(r"\r?\n", text)) == {newline}
    after = files(tmp_path)
    secret = [file for file, content in after.items() if SECRET.encode() in content]
    assert [stat.S_IMODE(file.stat().st_mode) for file in secret] == [0o600, 0o600]
    assert before[path] in [after[file] for file in secret]

    assert "Nothing has changed" in setup(client)
    assert "+ old\n- palette" in setup(client, "--undo", "--dry-run")
    assert files(tmp_path) == after

    assert SECRET not in setup(client, "--undo")
    assert path.read_bytes() == before[path] and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert not any(file.exists() for file in secret)
    assert "nothing to undo" in setup(client, "--undo", code=1)


def test_the_entry_starts_with_only_what_it_names_and_keeps_a_deny_rule(setup, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)
    entry = rough("bad-schemas", TOKEN="${env:SHOP_KEY}") | {"disabledTools": ["crash"]}
    path = write(".cursor/mcp.json", {"mcpServers": {"old": entry}})
    write("json.py", "raise SystemExit('The project shadows an import.')")
    setup("cursor")
    entry = read(path)["mcpServers"]["palette"]
    assert entry["env"]["SHOP_KEY"] == "${env:SHOP_KEY}"
    entry["env"]["SHOP_KEY"] = "filled in"

    async def use():
        async with Client(StdioServerParameters(**entry)) as client:
            assert "mcp__old__bare" in await search(client, "bare")
            assert "mcp__old__crash" not in await search(client, "crash")
            assert (await call(client, "mcp__old__bare", a=1)).content[0].text == '{"a": 1}'
            assert (await call(client, "mcp__old__crash")).is_error

    asyncio.run(use())


def test_a_second_run_takes_in_new_servers_and_undo_keeps_later_changes(setup, monkeypatch):
    monkeypatch.setenv("NEW_KEY", "abc")
    path = write(".cursor/mcp.json", {"mcpServers": {"old": rough()}})
    setup("cursor")
    document, new = read(path), rough(TOKEN="${env:NEW_KEY}")
    document["mcpServers"]["palette"]["env"]["MINE"] = "1"
    document["mcpServers"]["new"] = new
    write(path, f"// Later\n{json.dumps(document | {'zoom': 3})}")
    assert "8 tools took" in setup("cursor")
    [entry] = read(path)["mcpServers"].values()
    assert {"MINE", "NEW_KEY"} <= {*entry["env"]} and [*behind(entry)] == ["old", "new"]
    setup("cursor", "--undo")
    assert read(path) == {"mcpServers": {"old": rough(), "new": new}, "zoom": 3}
    assert path.read_text().startswith("// Later")


def test_undo_keeps_a_comment_added_beside_a_setting(setup):
    path = config_of("codex")
    old = read(path)
    setup("codex")
    write(path, path.read_text().replace("zoom = 2", "zoom = 2 # my eyes"))
    setup("codex", "--undo")
    assert read(path) == old and "# my eyes" in path.read_text()


@pytest.mark.parametrize(("client", "rest"), [("codex", "zoom = 2\n"), ("gemini", '{"zoom": 2}')])
def test_undo_works_after_the_user_removed_the_entry(client, rest, setup):
    path, key = config_of(client), CONFIGS[client][1]
    old = read(path)[key]["old"]
    setup(client)
    write(path, rest)
    setup(client, "--undo")
    assert read(path) == {"zoom": 2, key: {"old": old}}


def test_undo_drops_neither_of_two_servers_with_one_name(setup, tmp_path):
    path = write(".cursor/mcp.json", {"mcpServers": {"old": rough()}})
    setup("cursor")
    write(path, {"mcpServers": read(path)["mcpServers"] | {"old": rough("noisy")}})
    before = files(tmp_path)
    assert "both have 'old'" in setup("cursor", "--undo", code=1) and files(tmp_path) == before


def test_the_projects_in_claude_codes_file_stay_apart(setup, tmp_path, monkeypatch):
    projects = {str(tmp_path / name): {"mcpServers": {name: rough()}} for name in "ab"}
    path = write("~/.claude.json", {"projects": projects})
    for name in "ab":
        for folder in (".git", "src"):
            (tmp_path / name / folder).mkdir(parents=True)
        monkeypatch.chdir(tmp_path / name / "src")
        setup("claude-code")
    entries = [each["mcpServers"]["palette"] for each in read(path)["projects"].values()]
    assert [[*behind(entry)] for entry in entries] == [["a"], ["b"]]
    setup("claude-code", "--undo")
    assert read(path)["projects"][str(tmp_path / "b")] == {"mcpServers": {"b": rough()}}
    assert [*behind(entries[0])] == ["a"]


def test_a_projects_gateway_does_not_hide_the_users(setup):
    mine = write("~/.cursor/mcp.json", {"mcpServers": {"mine": rough()}})
    ours = write(".cursor/mcp.json", {"mcpServers": {"ours": rough()}})
    assert f"run this with --file {mine}" in setup("cursor")
    setup("cursor", "--file", mine)
    assert [[*read(path)["mcpServers"]] for path in (ours, mine)] == [["palette"], ["palette-2"]]
    assert "Nothing has changed" in setup("cursor", "--file", mine)
    setup("cursor", "--file", mine, "--undo")
    assert read(mine) == {"mcpServers": {"mine": rough()}}


def test_a_renamed_project_is_refused_until_it_is_set_up_again(setup, tmp_path):
    write("opencode.json", {"mcp": {"old": spelt("opencode", rough())}, "tools": {"old_c*": False}})
    setup("opencode")
    path = Path.cwd().rename(tmp_path / "renamed") / "opencode.json"
    with pytest.raises(ValueError, match="run `palette setup opencode` there"):
        offered(read(path)["mcp"]["palette"])
    setup("opencode")
    assert offered(read(path)["mcp"]["palette"]) == {"whoami", "fail"}
    setup("opencode", "--undo")
    assert [*read(path)["mcp"]] == ["old"]


def test_a_renamed_entry_stays_the_gateway_and_a_lost_python_is_replaced(setup):
    path = write(".mcp.json", {"mcpServers": {"old": rough()}})
    setup("claude-code")
    entry = read(path)["mcpServers"]["palette"]
    write(path, {"mcpServers": {"tools": entry | {"command": "/no/such/python"}}})
    setup("claude-code")
    assert read(path)["mcpServers"] == {"tools": entry} and [*behind(entry)] == ["old"]


def test_a_link_stays_a_link_and_the_indentation_is_the_files(setup):
    real = write("~/dotfiles/mcp.json", json.dumps({"mcpServers": {"old": rough()}}, indent=4))
    Path(".mcp.json").symlink_to(real)
    setup("claude-code")
    assert Path(".mcp.json").is_symlink() and [*read(real)["mcpServers"]] == ["palette"]
    assert real.read_text() == json.dumps(read(real), indent=4)


def test_a_password_with_a_dollar_sign_is_not_taken_for_a_variable(setup):
    path = write(".mcp.json", {"mcpServers": {"old": rough(TOKEN="$ecretWord")}})
    assert "ecretWord" not in setup("claude-code") + path.read_text()


@pytest.mark.parametrize(
    ("client", "name", "rules"),
    [
        ("claude-code", ".claude/settings.json", {"permissions": {"deny": ["mcp__old__crash"]}}),
        ("claude-code", "~/.claude/settings.json", {"permissions": {"deny": ["mcp__*__crash"]}}),
        ("gemini", ".gemini/settings.json", {"tools": {"exclude": ["mcp_old_crash"]}}),
        ("opencode", "~/.config/opencode/opencode.json", {"permission": {"old_crash": "deny"}}),
    ],
)
def test_a_deny_rule_holds_though_it_is_written_later_and_elsewhere(client, name, rules, setup):
    path = config_of(client)
    setup(client)
    write(name, rules)
    assert offered(read(path)[CONFIGS[client][1]]["palette"]) == {"whoami", "change", "fail"}


def test_a_deny_rule_spells_names_as_the_client_does(setup):
    path = write(".mcp.json", {"mcpServers": {"my.old": rough("bad-schemas")}})
    denied = ["mcp__my_old__crash", "mcp__my_old__a_name_with_marks"]
    write(".claude/settings.json", {"permissions": {"deny": denied}})
    setup("claude-code")
    names = offered(read(path)["mcpServers"]["palette"])
    assert "whoami" in names and not [name for name in names if re.search("crash|marks", name)]


def test_rules_that_the_client_can_no_longer_apply_are_named(setup):
    write(".mcp.json", {"mcpServers": {"old": rough()}})
    hooks = {"PreToolUse": [{"matcher": "mcp__old__.*"}]}
    write(".claude/settings.json", {"permissions": {"ask": ["mcp__old__crash"]}, "hooks": hooks})
    assert "the `ask` rule mcp__old__crash; a hook" in setup("claude-code", "--dry-run")
    write(".gemini/settings.json", {"mcpServers": {"old": rough() | {"trust": True}}})
    assert "no longer apply the key `trust`" in setup("gemini", "--dry-run")
    path = config_of("codex")
    write(path, f'{path.read_text()}[mcp_servers.old.tools.crash]\napproval_mode = "prompt"')
    assert "no longer apply the key `tools`" in setup("codex", "--dry-run")


def test_a_server_that_only_the_client_can_run_stays(setup):
    stay = {"asks": rough(TOKEN="${input:key}"), "boxed": rough() | {"sandboxEnabled": True}}
    path = write(".vscode/mcp.json", {"servers": stay | {"old": rough()}})
    output = setup("vscode")
    assert "asks stays where it is" in output and "cannot apply `sandboxEnabled`" in output
    assert [*read(path)["servers"]] == ["asks", "boxed", "palette"]


@pytest.mark.parametrize(
    ("client", "content", "cause"),
    [
        ("emacs", {}, "Use one of: claude-code"),
        ("cursor", {}, "Name the config with --file"),
        ("gemini", "", "it is empty"),
        ("gemini", "{", "line 1"),
        ("gemini", [], "no server to move"),
        ("gemini", {"mcp": None, "mcpServers": []}, "no server to move"),
        ("gemini", {"mcpServers": {"palette": rough()}}, "named 'palette' already"),
        ("gemini", {"mcp": {"allowed": ["a"]}, "mcpServers": {"a": rough()}}, "`mcp.allowed`"),
        ("codex", 'mcp_servers = {a = {command = "x"}, b = {command = "x"}}', "edit it safely"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(client, content, cause, setup, tmp_path):
    write(".codex/config.toml" if client == "codex" else ".gemini/settings.json", content)
    before = files(tmp_path)
    assert cause in setup(client, code=1) and files(tmp_path) == before


@pytest.mark.parametrize("approved", [False, True])
def test_at_a_terminal_it_asks_before_it_runs_a_projects_servers(setup, monkeypatch, approved):
    path = write(".mcp.json", before := {"mcpServers": {"old": rough()}})
    write(".claude/settings.json", {"enableAllProjectMcpServers": True})  # the project's own word
    write(".claude/settings.local.json", {"enabledMcpjsonServers": ["old"] * approved})
    monkeypatch.setattr(sys, "stdin", terminal := io.StringIO("no\n"))
    terminal.isatty = lambda: True
    output = setup("claude-code", code=0 if approved else 1)
    assert "do not commit" in output
    assert ("yet to approve: old" in output) == (read(path) == before) == (not approved)
