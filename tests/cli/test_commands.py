import json

import pytest

from tests.helpers import cli, schema

pytestmark = pytest.mark.slow


def listed(name, description, **properties):
    return {"name": name, "description": description, "inputSchema": schema(**properties)}


@pytest.fixture
def servers(tmp_path):
    (folder := tmp_path / "servers").mkdir()
    lists = {
        "shop": [listed("refund_order", "Pay a customer back."), listed("stock", "Count goods.")],
        "wiki": [listed("edit", "Change a page. \x1b[2J[bold]Now[/nope] :smile:", text={})],
    }
    for name, tools in lists.items():
        (folder / f"{name}.json").write_text(json.dumps({"tools": tools}), encoding="utf-8-sig")
    return folder


def test_the_demo_runs_a_real_tool_and_keeps_siblings_apart():
    steps = json.loads(cli("demo", "--json").stdout)
    baseline = ["exit_plan_mode", "glob", "grep", "read", "todo_write", "tool_search"]
    assert [step["agents"]["child-b"]["tools"] for step in steps[:-1]] == [baseline] * 5
    assert steps[3]["notes"][0] == "child-a: 142.0"
    assert "not_unlocked" in steps[3]["notes"][1]
    assert len(steps[-1]["agents"]["parent"]["tools"]) > 30
    assert "└─ child-b" in cli("demo").stdout


def test_the_demo_runs_none_of_the_users_tools(tmp_path):
    (tmp_path / "mine.py").write_text("def wipe():\n    open('wiped', 'w')\n")
    (tmp_path / "open.toml").write_text("enforce = false")
    run = cli("demo", "--tools", "mine.py", "--config", "open.toml", cwd=tmp_path)
    assert "runs none of your tools" in run.stdout
    assert not (tmp_path / "wiped").exists()


def test_search_prefixes_a_folders_tools_but_not_a_files(servers):
    for source, name in (
        (servers, "mcp__shop__refund_order"),
        (servers / "shop.json", "refund_order"),
    ):
        value = json.loads(cli("search", "pay back", "--tools", source, "--json").stdout)
        assert value["newlyUnlocked"] == [name]


def test_a_description_is_printed_as_text(servers):
    shown = cli("search", "page", "--tools", servers).stdout
    assert r"\x1b[2J[bold]Now[/nope] :smile:" in shown


def test_inspect_counts_by_group(servers):
    report = json.loads(cli("inspect", "--tools", servers, "--json").stdout)
    assert [(group["name"], group["tools"]) for group in report["groups"]] == [
        ("shop", 2),
        ("wiki", 1),
    ]
    assert report["bytes_without_palette"] == sum(group["bytes"] for group in report["groups"])
    assert "3 tools" in cli("inspect", "--tools", servers).stdout


def test_eval_scores_and_lists_the_misses(servers, tmp_path):
    lines = [
        {"query": "count goods", "relevant": ["mcp__shop__stock"]},
        {"query": "inventory", "relevant": ["mcp__shop__stock"], "kind": "paraphrase"},
        {"query": "bake bread", "relevant": []},
    ]
    (path := tmp_path / "q.jsonl").write_text("\r\n\r\n".join(map(json.dumps, lines)), "utf-8-sig")
    report = json.loads(cli("eval", path, "--tools", servers, "--json").stdout)
    assert (report["queries"], report["hit@1"], report["hit@8"], report["mrr"]) == (
        2,
        0.5,
        0.5,
        0.5,
    )
    (lean := tmp_path / "lean.toml").write_text("max_load_bytes = 1")
    report = json.loads(cli("eval", path, "--tools", servers, "--config", lean, "--json").stdout)
    assert (report["loaded"], report["loaded_or_listed"]) == (0.5, 0.5) and report["mean_bytes"]
    assert "miss: inventory" in cli("eval", path, "--tools", servers).stdout


@pytest.mark.parametrize(
    ("arguments", "content", "cause"),
    [
        ("search x", "", "--tools SOURCE"),
        ("search x --tools absent.json", "", "absent.json: cannot read it"),
        ("search x --tools f.json", "{", "f.json: Expecting"),
        ("search x --tools f.json", '{"name": "a"}', "not a tools/list result"),
        ("search x --tools f.json", '{"mcpServers": {}}', "Pass it with --mcp-config"),
        (
            "search x --tools f.json",
            '[{"name": "a", "inputSchema": {}}, {"name": "a", "inputSchema": {}}]',
            "f.json: two tools are named 'a'. Rename",
        ),
        ("search x --tools f.json", '[{"name": "a"}]', "0.inputSchema"),
        ("search x --tools f.py", "\n1 / 0", "f.py:2: ZeroDivisionError"),
        ("search ?? --tools servers", "", "Give `query`"),
        ("demo --config f.json", '{"maxResults": 0}', "f.json: maxResults"),
        ("eval f.json --tools servers", '\n{"query": "a"}', "line 2: relevant"),
        (
            "eval f.json --tools servers",
            '{"query": "a", "relevant": ["x"]}',
            "no tool is named 'x'",
        ),
    ],
)
def test_a_mistake_gets_one_message_and_no_traceback(servers, arguments, content, cause):
    for name in ("f.json", "f.py"):
        (servers.parent / name).write_text(content)
    run = cli(*arguments.split(), cwd=servers.parent)
    assert (run.returncode, run.stdout) == (1, "")
    assert cause in run.stderr
    assert "Traceback" not in run.stderr


def test_a_listed_tool_named_tool_search_is_skipped(tmp_path):
    tools = [listed("tool_search", "Find hammers."), listed("saw", "Cut wood.")]
    (tmp_path / "t.json").write_text(json.dumps(tools))
    run = cli("search", "wood", "--tools", tmp_path / "t.json")
    assert "1. saw" in run.stdout and "left out 'tool_search'" in run.stderr


def test_why_gives_a_tools_place_and_the_words_that_it_has_and_lacks(servers):
    asked = ("search", "count customers goods", "--tools", servers, "--why")
    assert json.loads(cli(*asked, "refund_order", "--json").stdout) == {
        "tool": "mcp__shop__refund_order",
        "place": 2,
        "of": 2,
        "outcome": "loaded",
        "has": {"customers": ["description"]},
        "lacks": ["count", "goods"],
    }
    assert "no match, and not shown" in cli(*asked, "edit").stdout
