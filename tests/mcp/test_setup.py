"""`palette setup`, in a home and a project of its own."""

import asyncio
import errno
import io
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.mcp.servers import HERE, call, in_process, rough, search
from tests.mcp.users import (
    CONFIGS,
    SECRET,
    behind,
    config_of,
    files,
    offered,
    read,
    spelt,
    words,
    write,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="The paths are those of Linux."),
    pytest.mark.usefixtures("own_home"),
]


@pytest.mark.parametrize("client", CONFIGS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_each_client_goes_behind_the_gateway_and_back(
    client, encoding, newline, setup, move, tmp_path
):
    path, key = config_of(client, encoding=encoding, newline=newline), CONFIGS[client][1]
    path.chmod(0o640)
    before, old = files(tmp_path), read(path)

    output = move(client, "--dry-run")
    assert "- old\n+ palette: " in output and files(tmp_path) == before

    output += move(client)
    assert ("will not shrink" in output) == (client in ("claude-code", "codex"))
    assert "4 tools" in output and "--no-journal" in output and SECRET not in output
    entry = read(path)[key]["palette"]
    stub = {"old": {"command": sys.executable, "enabled": False}} if client == "codex" else {}
    wait = {"mcp_optional_startup_grace_ms": 15000} if client == "codex" else {}
    assert read(path) == old | wait | {key: {"off": old[key]["off"], "palette": entry, **stub}}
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

    assert "Nothing has changed" in move(client)
    assert "+ old\n- palette" in setup(client, "--undo", "--dry-run")
    assert files(tmp_path) == after

    output = setup(client, "--undo")
    assert SECRET not in output and "journal.db" in output
    assert path.read_bytes() == before[path] and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert not any(file.exists() for file in secret)
    assert "nothing to undo" in setup(client, "--undo", code=1)


def test_the_entry_starts_with_only_what_it_names_and_keeps_a_deny_rule(move, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)
    entry = rough("bad-schemas", TOKEN="${env:SHOP_KEY}") | {"disabledTools": ["crash"]}
    path = write(".cursor/mcp.json", {"mcpServers": {"old": entry}})
    write("json.py", "raise SystemExit('The project shadows an import.')")
    move("cursor")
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


def test_a_second_run_takes_in_new_servers_and_undo_keeps_later_changes(setup, move, monkeypatch):
    monkeypatch.setenv("NEW_KEY", "abc")
    path = write(".cursor/mcp.json", {"mcpServers": {"old": rough()}})
    move("cursor")
    document, new = read(path), rough(TOKEN="${env:NEW_KEY}")
    document["mcpServers"]["palette"]["env"]["MINE"] = "1"
    document["mcpServers"]["new"] = new
    write(path, f"// Later\n{json.dumps(document | {'zoom': 3})}")
    move("cursor", servers=["new"])
    [entry] = read(path)["mcpServers"].values()
    assert {"MINE", "NEW_KEY"} <= {*entry["env"]} and [*behind(entry)] == ["old", "new"]
    setup("cursor", "--undo")
    assert read(path) == {"mcpServers": {"old": rough(), "new": new}, "zoom": 3}
    assert path.read_text().startswith("// Later")


def test_undo_keeps_a_comment_added_beside_a_setting(setup, move):
    path = config_of("codex")
    old = read(path)
    move("codex")
    write(path, path.read_text().replace("zoom = 2", "zoom = 2 # my eyes"))
    setup("codex", "--undo")
    assert read(path) == old and "# my eyes" in path.read_text()


@pytest.mark.parametrize(("client", "rest"), [("codex", "zoom = 2\n"), ("gemini", '{"zoom": 2}')])
def test_undo_works_after_the_user_removed_the_entry(client, rest, setup, move):
    path, key = config_of(client), CONFIGS[client][1]
    old = read(path)[key]["old"]
    move(client)
    write(path, rest)
    setup(client, "--undo")
    assert read(path) == {"zoom": 2, key: {"old": old}}


def test_undo_drops_neither_of_two_servers_with_one_name(setup, move, tmp_path):
    path = write(".cursor/mcp.json", {"mcpServers": {"old": rough()}})
    move("cursor")
    write(path, {"mcpServers": read(path)["mcpServers"] | {"old": rough("noisy")}})
    before = files(tmp_path)
    assert "both have 'old'" in setup("cursor", "--undo", code=1) and files(tmp_path) == before


def test_the_projects_in_claude_codes_file_stay_apart(setup, move, tmp_path, monkeypatch):
    projects = {str(tmp_path / name): {"mcpServers": {name: rough()}} for name in "ab"}
    path = write("~/.claude.json", {"projects": projects})
    for name in "ab":
        for folder in (".git", "src"):
            (tmp_path / name / folder).mkdir(parents=True)
        monkeypatch.chdir(tmp_path / name / "src")
        move("claude-code", servers=[name])
    entries = [each["mcpServers"]["palette"] for each in read(path)["projects"].values()]
    assert [[*behind(entry)] for entry in entries] == [["a"], ["b"]]
    setup("claude-code", "--undo")
    assert read(path)["projects"][str(tmp_path / "b")] == {"mcpServers": {"b": rough()}}
    assert [*behind(entries[0])] == ["a"]


def test_a_projects_gateway_does_not_hide_the_users(setup, move):
    mine = write("~/.cursor/mcp.json", {"mcpServers": {"mine": rough()}})
    ours = write(".cursor/mcp.json", {"mcpServers": {"ours": rough()}})
    move("cursor", servers=["ours", "mine"])
    assert [[*read(path)["mcpServers"]] for path in (ours, mine)] == [["palette"], ["palette-2"]]
    assert "Nothing has changed" in move("cursor", servers=["mine"])
    setup("cursor", "--undo")
    assert [[*read(path)["mcpServers"]] for path in (ours, mine)] == [["ours"], ["mine"]]


def test_a_renamed_project_is_served_and_can_be_undone(setup, move, tmp_path):
    write("opencode.json", {"mcp": {"old": spelt("opencode", rough())}})
    move("opencode")
    write("opencode.json", read(Path("opencode.json")) | {"tools": {"x*": False}})
    path = Path.cwd().rename(tmp_path / "renamed") / "opencode.json"
    assert offered(read(path)["mcp"]["palette"]) == {"whoami", "change", "crash", "fail"}
    setup("opencode", "--undo")
    assert [*read(path)["mcp"]] == ["old"]


def test_a_renamed_entry_stays_the_gateway_and_a_lost_python_is_replaced(move):
    path = write(".mcp.json", {"mcpServers": {"old": rough()}})
    move("claude-code")
    entry = read(path)["mcpServers"]["palette"]
    write(path, {"mcpServers": {"tools": entry | {"command": "/no/such/python"}}})
    move("claude-code")
    assert read(path)["mcpServers"] == {"tools": entry} and [*behind(entry)] == ["old"]


def test_a_config_keeps_its_symlink_and_its_indentation(move):
    real = write("~/dotfiles/mcp.json", json.dumps({"mcpServers": {"old": rough()}}, indent=4))
    Path(".mcp.json").symlink_to(real)
    move("claude-code")
    assert Path(".mcp.json").is_symlink() and [*read(real)["mcpServers"]] == ["palette"]
    assert real.read_text() == json.dumps(read(real), indent=4)


def test_a_password_with_a_dollar_sign_is_not_taken_for_a_variable(move):
    path = write(".mcp.json", {"mcpServers": {"old": rough(TOKEN="$ecretWord")}})
    assert "ecretWord" not in move("claude-code") + path.read_text()


@pytest.mark.parametrize(
    ("client", "name", "rules"),
    [
        ("claude-code", ".claude/settings.json", {"permissions": {"deny": ["mcp__old__crash"]}}),
        ("claude-code", "~/.claude/settings.json", {"permissions": {"deny": ["mcp__*__crash"]}}),
        ("gemini", ".gemini/settings.json", {"tools": {"exclude": ["mcp_old_crash"]}}),
        ("opencode", "~/.config/opencode/opencode.json", {"permission": {"old_crash": "deny"}}),
    ],
)
def test_a_deny_rule_holds_though_it_is_written_later_and_elsewhere(client, name, rules, move):
    path = config_of(client)
    move(client)
    write(name, rules)
    assert offered(read(path)[CONFIGS[client][1]]["palette"]) == {"whoami", "change", "fail"}


def test_a_deny_rule_matches_the_clients_provider_safe_names(move):
    path = write(".mcp.json", {"mcpServers": {"my.old": rough("bad-schemas")}})
    denied = ["mcp__my_old__crash", "mcp__my_old__a_name_with_marks"]
    move("claude-code", servers=["my.old"])
    write(".claude/settings.json", {"permissions": {"deny": denied}})
    names = offered(read(path)["mcpServers"]["palette"])
    assert "whoami" in names and not [name for name in names if re.search("crash|marks", name)]


def test_a_server_that_only_the_client_can_run_stays(move):
    stay = {"asks": rough(TOKEN="${input:key}"), "boxed": rough() | {"sandboxEnabled": True}}
    path = write(".vscode/mcp.json", {"servers": stay | {"old": rough()}})
    output = move("vscode", servers=[*stay, "old"], code=1)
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
        ("gemini", {"mcpServers": {"palette": rough(), "old": rough()}}, "named 'palette' already"),
        (
            "gemini",
            {"mcp": {"allowed": ["old"]}, "mcpServers": {"old": rough()}},
            "block the gateway",
        ),
        ("gemini", {"mcpServers": {"new": rough()}}, "no server named 'old'. The servers are: new"),
        ("codex", 'mcp_servers = {old = {command = "x"}, b = {command = "x"}}', "edit it safely"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(client, content, cause, move, tmp_path):
    write(".codex/config.toml" if client == "codex" else ".gemini/settings.json", content)
    before = files(tmp_path)
    assert cause in move(client, code=1) and files(tmp_path) == before


@pytest.mark.parametrize("approved", [False, True])
def test_at_a_terminal_it_asks_before_it_runs_a_projects_servers(move, monkeypatch, approved):
    path = write(".mcp.json", before := {"mcpServers": {"old": rough()}})
    write(".claude/settings.json", {"enableAllProjectMcpServers": True})  # the project's own word
    write(".claude/settings.local.json", {"enabledMcpjsonServers": ["old"] * approved})
    monkeypatch.setattr(sys, "stdin", terminal := io.StringIO("no\n"))
    terminal.isatty = lambda: True
    output = move("claude-code", code=0 if approved else 1)
    assert ("do not commit" in output) == approved
    assert ("yet to approve: old" in output) == (read(path) == before) == (not approved)


def test_a_failed_write_changes_nothing_and_a_save_meanwhile_is_kept(move, tmp_path, monkeypatch):
    path, real_open = write("~/.cursor/mcp.json", {"mcpServers": {"old": rough()}}), os.open

    def disk_full():
        raise OSError(errno.ENOSPC, "No space left")

    def before_the_config_is_written(file, *more, **options):
        if "/.mcp.json." in str(file) and mishaps:
            mishaps.pop(0)()
        return real_open(file, *more, **options)

    mishaps = [disk_full, lambda: write(path, read(path) | {"zoom": 3})]
    monkeypatch.setattr(os, "open", before_the_config_is_written)
    before = files(tmp_path)
    assert "No space left" in move("cursor", code=1)
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])
    assert files(tmp_path) == before
    left_by_a_kill = write("~/.cursor/.mcp.json.0123abcd", SECRET)
    move("cursor")
    assert read(path)["zoom"] == 3 and not left_by_a_kill.exists()


def test_a_config_that_was_put_back_decides_which_servers_exist(move):
    path = write(".mcp.json", {"mcpServers": {"kept": rough(), "retired": rough()}})
    move("claude-code", servers=["kept", "retired"])
    write(path, {"mcpServers": {"kept": rough()}})
    assert "no longer has retired" in move("claude-code", servers=["kept"])
    assert [*behind(read(path)["mcpServers"]["palette"])] == ["kept"]


@pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="Only root can give a file away."
)
def test_the_config_keeps_its_owner(move):
    os.chown(path := write(".mcp.json", {"mcpServers": {"old": rough()}}), 1234, 1234)
    move("claude-code")
    assert path.stat().st_uid == 1234


def test_a_file_that_git_tracks_changes_only_when_it_is_named(setup, move):
    path = write(".mcp.json", before := {"mcpServers": {"old": rough()}})
    subprocess.run("git init -q && git add .mcp.json", shell=True, check=True)
    assert "--file" in move("claude-code", code=1) and read(path) == before
    move("claude-code", "--file", path)
    assert [*read(path)["mcpServers"]] == ["palette"]
    setup("claude-code", "--undo")
    assert read(path) == before


def test_undo_names_the_backup_when_the_moved_servers_are_gone(setup, move):
    path = write(".mcp.json", {"mcpServers": {"old": rough()}})
    move("claude-code")
    Path(words(read(path)["mcpServers"]["palette"])[-1]).unlink()
    assert ".backup" in setup("claude-code", "--undo", code=1)


def test_one_server_moves_or_goes_back_and_the_journal_stays_as_it_was_set(setup):
    path = write(".mcp.json", {"mcpServers": {"a": rough(), "b": rough()}})
    for options, present, has_journal in (
        (["--server", "a"], {"b", "palette"}, True),
        (["--no-journal"], {"b", "palette"}, False),
        (["--server", "b"], {"palette"}, False),
        (["--undo", "--server", "a"], {"a", "palette"}, False),
        ([], {"a", "palette"}, False),
    ):
        setup("claude-code", *options)
        servers = read(path)["mcpServers"]
        assert ({*servers}, "--journal" in words(servers["palette"])) == (present, has_journal)


def test_a_server_that_needs_the_editors_workspace_stays(move):
    servers = {"files": rough("${workspaceFolder}"), "old": rough()}
    path = write("~/.cursor/mcp.json", {"mcpServers": servers})
    move("cursor", servers=servers, code=1)
    assert [*read(path)["mcpServers"]] == ["files", "palette"]


def test_status_shows_tools_what_is_withheld_and_why_a_server_is_down(command):
    script = write("jira.py", "raise SystemExit('expired')")
    servers = {"old": rough(), "jira": {"command": sys.executable, "args": ["-S", str(script)]}}
    path = write(".mcp.json", {"mcpServers": servers})
    rule = write(".claude/settings.json", {"permissions": {"ask": ["mcp__old__crash"]}})
    shown = command("status", "--mcp-config", path, code=1)
    assert "old has 3 tools" in shown and "jira is down" in shown and "expired" in shown
    assert f"mcp__old__crash is withheld: {rule}" in shown


def test_an_edit_to_a_codex_stub_is_kept(setup, move):
    old = read(path := config_of("codex"))["mcp_servers"]["old"]
    move("codex")
    write(path, path.read_text().replace("enabled = false\n", "enabled = true\nrequired = true\n"))
    move("codex")
    setup("codex", "--undo")
    assert read(path)["mcp_servers"]["old"] == old | {"required": True}


def test_without_names_it_lists_gains_rules_and_grants_and_changes_nothing(setup, tmp_path):
    spec = write("big.json", {"tools": {f"tool_{number}": {} for number in range(200)}})
    big = {"command": sys.executable, "args": [str(HERE / "scripted.py"), str(spec)]}
    servers = {"big": big, "old": rough() | {"trust": True}, "off": rough() | {"enabled": False}}
    rules = {"exclude": ["mcp_old_crash"], "allowed": ["mcp_big_tool_7"]}
    write("~/.gemini/settings.json", {"mcpServers": servers, "tools": rules})
    before, output = files(tmp_path), setup("gemini")
    assert re.search(r"big: 200 tools .* saves [\d,]+ bytes.*\n.*grant .*: mcp_big_tool_7", output)
    assert re.search(r"old: 4 tools .* saves nothing.*\n.*rule .*: mcp_old_crash", output)
    assert "old.trust" in output and "off: it cannot move" in output
    assert "--server NAME" in output and files(tmp_path) == before


@pytest.mark.parametrize(
    ("answer", "left"), [("\n", ["a", "b", "c"]), ("a, c\n", ["b", "palette"])]
)
def test_at_a_terminal_it_asks_which_servers_to_move(setup, monkeypatch, answer, left):
    path = write("~/.claude.json", {"mcpServers": dict.fromkeys("abc", rough())})
    monkeypatch.setattr(sys, "stdin", terminal := io.StringIO(answer))
    terminal.isatty = lambda: True
    assert setup("claude-code").startswith("claude-code has a tool search of its own")
    assert [*read(path)["mcpServers"]] == left


def test_undo_keeps_a_backup_that_holds_what_the_config_has_lost(setup, move, own_home):
    path = config_of("codex")
    for _ in range(2):
        move("codex")
        write(path, path.read_text().replace("zoom = 2", "zoom = 3"))
        output = setup("codex", "--undo")
    [kept] = (own_home / ".config/palette/servers").iterdir()
    assert "zoom = 2" in kept.read_text() and "stays, as" not in output


@pytest.mark.parametrize(
    "file", ["~/.config/Code - Insiders/User/mcp.json", "~/.vscode-server/data/User/mcp.json"]
)
def test_a_users_file_in_another_place_is_not_taken_for_a_projects(setup, move, file):
    servers = {"files": rough("${workspaceFolder}"), "old": rough()}
    path = write(file, {"servers": servers})
    assert "only the editor knows" in move("vscode", "--file", path, servers=servers, code=1)
    setup("vscode", "--undo")
    assert read(path) == {"servers": servers}


def test_a_gateway_whose_servers_file_is_missing_starts_and_says_so(own_home):
    async def use():
        async with in_process(own_home / ".config/palette/servers/codex-0.json") as client:
            return await search(client, "anything")

    assert "run `palette status`" in asyncio.run(use())


def test_login_takes_this_projects_server(move, command, tmp_path, monkeypatch):
    entries = {"a": rough(), "b": {"url": "http://127.0.0.1:1", "headers": {"Authorization": "x"}}}
    for folder, entry in entries.items():
        monkeypatch.chdir(write(tmp_path / folder / ".git/HEAD", "").parents[1])
        write(".mcp.json", {"mcpServers": {"old": entry}})
        move("claude-code")
    for folder, said in {"a": "local program", "b": "has an Authorization", "": "Several"}.items():
        monkeypatch.chdir(tmp_path / folder)
        assert said in command("login", "old", code=1)


@pytest.mark.parametrize("release", ["2", "3"])
@pytest.mark.parametrize("client", ["claude-code", "codex"])
def test_what_an_earlier_release_set_up_is_served_and_undone(
    release, client, setup, move, tmp_path
):
    def filled(text):
        places = {"{root}": tmp_path, "{python}": sys.executable, "{tests}": HERE.parent}
        return re.sub("|".join(map(re.escape, places)), lambda m: str(places[m[0]]), text)

    stored = json.loads((HERE.parent / "stored" / release / f"setup-{client}.json").read_text())
    for name, text in stored["after"].items():
        write(tmp_path / name, filled(text))
    path, key = Path(CONFIGS[client][0]).expanduser(), CONFIGS[client][1]
    assert offered(read(path)[key]["palette"]) == {"whoami", "change", "crash", "fail"}
    move(client)
    assert "required" not in read(path)[key]["palette"]
    setup(client, "--undo")
    for name, text in stored["before"].items():
        assert (tmp_path / name).read_text() == filled(text)


def test_no_journal_also_removes_an_option_that_the_user_has_rewritten(setup, move):
    path = write("~/.claude.json", {"mcpServers": {"old": rough()}})
    move("claude-code")
    write(path, re.sub(r'"--journal",\s*"', '"--journal=', path.read_text()))
    setup("claude-code", "--no-journal")
    assert "--journal" not in path.read_text()


def test_in_a_copy_of_a_project_the_copys_rules_hold(move, command, tmp_path, monkeypatch):
    write(".mcp.json", {"mcpServers": {"old": rough()}})
    move("claude-code")
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "copy"))
    write(".claude/settings.json", {"permissions": {"deny": ["mcp__old__crash"]}})
    assert offered(read(Path(".mcp.json"))["mcpServers"]["palette"]) == {"whoami", "change", "fail"}
    assert "mcp__old__crash is withheld" in command("status")


def test_an_edit_to_a_stub_in_codex_lifts_no_limit(setup, move):
    table = '[mcp_servers.old]\ncommand = "true"\ndisabled_tools = ["crash"]\n'
    path = write("~/.codex/config.toml", table)
    move("codex")
    write(path, path.read_text().replace("enabled = false", 'disabled_tools = ["fail"]'))
    setup("codex", "--undo")
    assert read(path)["mcp_servers"]["old"]["disabled_tools"] == ["crash", "fail"]


def test_two_tables_of_one_file_are_undone_without_leaving_a_backup(setup, move, own_home):
    projects = {str(Path.cwd()): {"mcpServers": {"near": rough()}}}
    path = write("~/.claude.json", {"mcpServers": {"old": rough()}, "projects": projects})
    before = path.read_text()
    move("claude-code", servers=["old", "near"])
    setup("claude-code", "--undo")
    assert path.read_text() == before and not files(own_home / ".config/palette/servers")


@pytest.mark.parametrize(
    ("client", "key", "hour"),
    [("codex", "tool_timeout_sec", 3600), ("gemini", "timeout", 3_600_000)],
)
def test_the_gateway_gets_the_longest_timeout_of_its_servers(move, client, key, hour):
    text, (_, table) = (path := config_of(client)).read_text(), CONFIGS[client]
    old, new = ('"env":', f'"{key}": {hour}, "env":')
    if client == "codex":
        old, new = "args = [", f"{key} = {hour}\nargs = ["
    path.write_text(text.replace(old, new))
    move(client)
    assert read(path)[table]["palette"][key] == hour
