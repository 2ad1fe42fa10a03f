import asyncio
import queue
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from palette import Palette, ToolRuntime
from palette.reload import Watcher, load_tools
from tests.helpers import sees, wait_until

pytestmark = pytest.mark.slow

GREET = 'def greet():\n    """Say hello."""\n    return "v1"\n'


class Project:
    def __init__(self, folder):
        self.module, self.config = folder / "tools.py", folder / "palette.toml"
        self.module.write_text(GREET)
        self.config.write_text('keep = ["kept*"]')
        self.runtime, self.reloads = ToolRuntime(), queue.Queue()
        self.palette = Palette(self.runtime)
        self.palette.load()
        self.agent = self.runtime.agents.create("a")
        self.watcher = Watcher(
            self.palette, config=self.config, tools=[self.module], on_reload=self.reloads.put
        )

    def save(self, path, text):
        """Save as some editors do: write a new file, and rename it."""
        (draft := path.with_suffix(".tmp")).write_text(text)
        draft.replace(path)
        return self.reloads.get(timeout=90)

    def greet(self):
        return self.runtime.execute_sync("greet", {}, self.agent).value


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    with project.watcher:
        project.palette.unlock(project.agent, ["greet"])
        yield project


def test_added_changed_and_removed_tools_are_one_batch(project):
    project.save(project.module, GREET + "def kept_old(): ...")
    batches = []
    project.runtime.signals.tools_changed.connect(lambda _, **names: batches.append(names))
    reload = project.save(project.module, GREET.replace("v1", "v2") + "def kept_new(): ...")
    assert (reload.added, reload.changed, reload.removed) == (["kept_new"], ["greet"], ["kept_old"])
    assert len(batches) == 1
    assert sees(project.runtime, project.agent) == ["kept_new", "tool_search", "greet"]
    assert project.greet() == "v2"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def greet(:", "SyntaxError.*line 1"),
        (GREET + "raise SystemExit", "tools.py:4"),
        ("", "half-written"),
        ("def tool_search(): ...", "already registered"),
    ],
)
def test_a_bad_save_is_reported_and_the_last_good_version_runs(project, text, cause):
    [error] = project.save(project.module, text).errors
    assert re.search(cause, error)
    assert project.greet() == "v1"
    assert project.save(project.module, GREET.replace("v1", "v3")).errors == []
    assert project.greet() == "v3"


def test_two_saves_of_one_size_within_a_second_both_count(project):
    for version in ("v2", "v3"):
        project.module.write_text(GREET.replace("v1", version))
        assert wait_until(lambda version=version: project.greet() == version)


def test_a_config_waits_for_the_tool_that_it_names(project):
    assert "max_results" in project.save(project.config, "max_results = 0").errors[0]
    assert "soon" in project.save(project.config, 'always_visible = ["soon"]').errors[0]
    assert project.palette.config.keep == ["kept*"]
    assert project.save(project.module, GREET + "def soon(): ...").config_changed
    assert sees(project.runtime, project.agent) == ["soon", "tool_search", "greet"]


def test_renaming_a_baseline_tool_is_refused_whole_until_the_config_follows(project):
    project.save(project.config, 'always_visible = ["greet"]')
    refused = project.save(project.module, GREET.replace("greet", "welcome"))
    assert "no agent could start" in refused.errors[0] and not refused.added
    assert sees(project.runtime, project.runtime.agents.create("next")) == ["greet", "tool_search"]
    both = project.save(project.config, 'always_visible = ["welcome"]')
    assert (both.added, both.removed, both.errors) == (["welcome"], ["greet"], [])


def test_a_typo_is_refused_while_no_agent_lives_and_is_not_reported_after_its_save(project):
    project.agent.dispose()
    assert "'gret'" in project.save(project.config, 'always_visible = ["gret"]').errors[0]
    project.runtime.agents.create("next")
    [error] = project.save(project.config, 'always_visible = "greet"').errors
    assert "gret" not in error


def test_a_hint_for_an_unknown_tool_warns_once(project, caplog):
    for hint in ("hi", "hello"):
        project.save(project.config, f'hints = {{gret = ["{hint}"], greet = ["wave"]}}')
    assert len(caplog.messages) == 1 and "'gret'" in caplog.text


def test_an_ignored_subfolder_gives_a_warning(tmp_path, caplog):
    for name in ("a.py", "billing/pay.py", "_private/x.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(GREET)
    with Palette(ToolRuntime()) as palette, Watcher(palette, tools=[tmp_path]):
        [warning] = caplog.messages
    assert warning.startswith(f"{tmp_path / 'billing'} is ignored")


def test_a_call_in_flight_finishes_on_the_old_code(project, tmp_path):
    started, go = tmp_path / "started", tmp_path / "go"
    source = f"""
import pathlib, time
_VERSION = "old"
def greet():
    pathlib.Path({str(started)!r}).touch()
    while not pathlib.Path({str(go)!r}).exists():
        time.sleep(0.01)
    return _VERSION
"""
    project.save(project.module, source)
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(project.greet)
        wait_until(started.exists)
        project.save(project.module, source.replace('"old"', '"new"'))
        go.touch()
    assert (in_flight.result(), project.greet()) == ("old", "new")


async def test_an_async_host_can_watch_and_leaving_removes_the_tools(tmp_path):
    project = Project(tmp_path)
    async with project.watcher:
        await asyncio.to_thread(project.save, project.config, 'keep = ["greet"]')
        assert "greet" in sees(project.runtime, project.agent)
    assert project.runtime.get("greet") is None


def test_a_bad_file_at_the_start_raises_and_changes_nothing(tmp_path):
    project = Project(tmp_path)
    project.config.write_text('always_visible = ["absent"]')
    with pytest.raises(ValueError, match=r"palette\.toml.*absent"), project.watcher:
        pass
    assert sees(project.runtime) == ["tool_search"]


def test_a_module_offers_its_own_public_functions_and_tools(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (package := tmp_path / "shop_package").mkdir()
    (package / "__init__.py").write_text("def imported(): ...")
    source = """from __future__ import annotations
from dataclasses import dataclass
from palette import Tool
from . import imported
@dataclass
class Order:
    id: int
def refund(order: Order) -> int: ...
def _helper(): ...
MORE = [Tool(name="raw", handler=print)]
"""
    (module := package / "tools.py").write_text(source, encoding="utf-8-sig")
    assert [each.name for each in load_tools(module)] == ["refund", "raw"]
    module.write_text(source + "__all__ = ['imported']")
    assert [each.name for each in load_tools(module)] == ["imported"]


def test_a_changed_helper_is_seen_and_a_broken_one_leaves_the_last_good_version(project):
    (helper := project.module.with_name("greeting_words.py")).write_text("WORD = 'v2'")
    project.save(project.module, "import greeting_words\ndef greet(): return greeting_words.WORD")
    assert project.save(helper, "WORD = 'v3'").changed == ["greet"]
    assert project.greet() == "v3"
    assert project.save(helper, "WORD = ").errors and project.greet() == "v3"
    assert not project.save(helper, "WORD = 'v4'").errors and project.greet() == "v4"


def test_a_busy_log_beside_the_file_does_not_hold_up_a_reload(project):
    project.module.write_text(GREET.replace("v1", "v2"))
    with project.module.with_name("app.log").open("w", buffering=1) as log:
        wait_until(lambda: log.write("line\n") and project.greet() == "v2")
    assert project.reloads.get(timeout=90).changed == ["greet"]


def test_a_file_that_registers_its_own_tools_is_told_not_to(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "the_host", project)
    reload = project.save(project.module, f"from the_host import runtime\n@runtime.tool\n{GREET}")
    assert "@runtime.tool" in reload.errors[0]


@pytest.mark.parametrize(
    ("name", "at_first"), [("absent", None), ("unparsed", "WORD = "), ("raising", "1 / 0")]
)
def test_a_missing_or_broken_helper_is_reloaded_once_it_is_fixed(project, name, at_first):
    helper = project.module.with_name(f"{name}.py")
    if at_first:
        helper.write_text(at_first)
    assert project.save(project.module, f"from {name} import WORD\ndef greet(): return WORD").errors
    assert not project.save(helper, "WORD = 'v2'").errors
    assert project.greet() == "v2"


def test_a_helper_that_a_function_imports_is_seen(project):
    (helper := project.module.with_name("lazy_words.py")).write_text("WORD = 'v2'")
    source = "def greet():\n    import lazy_words\n    return lazy_words.WORD"
    project.save(project.module, source)
    assert project.greet() == "v2"
    project.save(project.module, f"{source}\n")  # by now the watcher has looked again
    assert project.save(helper, "WORD = 'v3'").changed == ["greet"]
    assert project.greet() == "v3"


def test_a_helpers_change_waits_for_a_broken_tools_file(project):
    (helper := project.module.with_name("kept_words.py")).write_text("WORD = 'v2'")
    source = "from kept_words import WORD\ndef greet(): return WORD"
    project.save(project.module, source)
    assert project.save(project.module, "def").errors
    assert project.save(helper, "WORD = 'v3'").errors
    assert not project.save(project.module, source).errors and project.greet() == "v3"
