"""Folders, scopes and several watchers."""

from queue import Queue

import pytest

from palette.reload import Watcher, load_tools
from tests.helpers import wait_until


def test_a_folders_files_come_and_go_in_a_scope(runtime, load, agent, tmp_path):
    (tmp_path / "_rates.py").write_text("RATE = 1\ndef private() -> None: ...")
    (tmp_path / "a.py").write_text("from _rates import RATE\ndef rate() -> int:\n    return RATE")
    with Watcher(load(keep=["*"]), tools=[tmp_path], scope=agent):
        assert runtime.get("rate", agent) and not runtime.get("rate")
        (tmp_path / "b.py").write_text("def late() -> None: ...")
        (tmp_path / "_rates.py").write_text("RATE = 22")
        wait_until(lambda: runtime.get("late", agent) and agent.execute_sync("rate").text == "22")
        (tmp_path / "a.py").unlink()
        wait_until(lambda: not runtime.get("rate", agent))
        assert runtime.get("late", agent) and not runtime.get("private", agent)


def test_later_and_simultaneous_watchers_see_a_helper_change(runtime, load, tmp_path):
    def values():
        return [agent.execute_sync("value").text for agent in agents]

    palette, agents = load(keep=["*"]), [runtime.agents.create(id) for id in "ab"]
    (helper := tmp_path / "shared_helper.py").write_text("X = 1")
    (tools := tmp_path / "t.py").write_text(
        "from shared_helper import X\ndef value() -> int: return X"
    )
    with Watcher(palette, tools=[tools], on_reload=Queue().put):
        pass
    helper.write_text("X = 22")
    with Watcher(palette, tools=[tools], scope="a"), Watcher(palette, tools=[tools], scope="b"):
        assert values() == ["22", "22"]
        helper.write_text("X = 333")
        wait_until(lambda: values() == ["333", "333"])


@pytest.mark.parametrize(
    "source",
    [
        "from langchain_core.tools import tool\n@tool\ndef tides(port: str):\n    'Tides.'",
        "from agents import function_tool\ntides = [function_tool(lambda: 1, name_override='x')]",
    ],
)
def test_another_frameworks_tool_is_left_out_with_a_warning(source, tmp_path, caplog):
    (tmp_path / "t.py").write_text(f"{source}\ndef plain() -> None: ...")
    assert [tool.name for tool in load_tools(tmp_path / "t.py")] == ["plain"]
    assert "left out tides" in caplog.text
