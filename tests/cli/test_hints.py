import json
import shlex
import sys

import pytest

from tests.helpers import cli

pytestmark = pytest.mark.slow

MODEL = """
import json, os, signal, sys
prompt = sys.stdin.read()
names = [tool["name"] for tool in json.loads(prompt[prompt.index("\\n["):])]
print(*names, file=open("asked", "a"))
if os.path.exists("interrupt") and "t24" in names:
    os.kill(int(os.environ["PALETTE_PID"]), signal.SIGKILL)
if "poison" in names:
    sys.exit(print("I cannot help with that."))
print("Sure! ```json", json.dumps({n: [f"wombat {n}", 5] for n in [*names, "intruder"]}), "```")
"""
COMMAND = f"PALETTE_PID=$PPID {shlex.quote(sys.executable)} -S model.py"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    return tmp_path


def hints(folder, tools, command=COMMAND):
    listed = [{"name": n, "description": d, "inputSchema": {}} for n, d in tools.items()]
    (folder / "tools.json").write_text(json.dumps(listed))
    (folder / "asked").write_text("")
    run = cli("hints", "--tools", "tools.json", "--command", command, "--out", "h.json", cwd=folder)
    return run, (folder / "asked").read_text().split(), json.loads((folder / "h.json").read_text())


def test_a_second_run_asks_only_about_new_and_changed_tools(folder):
    run, _, written = hints(folder, {"a": "$(touch ran)", "b": "Old."})
    assert written == {"a": ["wombat a"], "b": ["wombat b"]} and "2 of 2" in run.stderr
    assert not (folder / "ran").exists()
    _, asked, written = hints(folder, {"a": "$(touch ran)", "b": "New.", "c": ""})
    assert asked == ["b", "c"] and [*written] == ["a", "b", "c"]
    search = cli("search", "wombat", "--tools", "tools.json", "--hints", "h.json", cwd=folder)
    assert "1. " in search.stdout


def test_a_bad_answer_leaves_only_its_tool_without_hints(folder):
    run, _, written = hints(folder, dict.fromkeys(["a", "b", "poison", "z"], ""))
    assert sorted(written) == ["a", "b", "z"]
    assert run.returncode == 1 and "1 tools got no hints" in run.stderr


def test_an_interruption_loses_no_answer(folder):
    tools = {f"t{number:02}": "" for number in range(25)}
    (folder / "interrupt").touch()
    assert len(hints(folder, tools)[2]) == 20
    (folder / "interrupt").unlink()
    _, asked, written = hints(folder, tools)
    assert (len(asked), len(written)) == (5, 25)


def test_a_command_that_does_not_work_is_given_up_on(folder):
    run, _, written = hints(folder, {f"t{n}": "" for n in range(200)}, "no-such-model")
    assert (run.returncode, written) == (1, {})
    assert "exited with 127" in run.stderr and run.stderr.count("A bad answer") < 10
