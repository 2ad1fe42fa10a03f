"""A watched module's guards, wrappers and threads."""

import asyncio
import threading
from queue import Queue
from textwrap import dedent

import pytest

from palette.cli.sources import open_runtime
from palette.reload import Watcher, load_tools
from tests.helpers import wait_until

GUARDED = """
def pay() -> str:
    return "paid"

def refuse(call):
    return %r

def palette_setup(attach):
    attach.guard(refuse)
"""


@pytest.fixture
def files(tmp_path):
    class Files:
        reloads = Queue()

        def write(self, name, text):
            (draft := tmp_path / "draft").write_text(dedent(text))
            return draft.replace(tmp_path / f"{name}.py")

        def save(self, name, text):
            self.write(name, text)
            return self.reloads.get(timeout=60)

        def watch(self, palette, **options):
            return Watcher(palette, tools=[tmp_path], on_reload=self.reloads.put, **options)

    return Files()


def test_a_reload_replaces_a_guard_and_leaving_removes_it(runtime, load, files):
    files.write("shop", GUARDED % "first")
    with files.watch(load()):
        assert runtime.get("refuse") is None and runtime.get("palette_setup") is None
        assert "first" in runtime.execute_sync("pay").text
        files.save("shop", GUARDED % None)
        assert runtime.execute_sync("pay").text == "paid"
        files.save("shop", GUARDED % "third")
    assert not runtime.execute_sync("read").is_error


def test_a_tenants_guard_holds_only_in_its_scope(runtime, load, files):
    files.write("shop", GUARDED % "no")
    acme, globex = (runtime.agents.create(name) for name in ("acme", "globex"))
    with files.watch(load(), scope=acme):
        assert [each.execute_sync("read").is_error for each in (acme, globex)] == [True, False]


def test_a_setup_that_fails_leaves_the_old_guard_and_none_of_its_own(runtime, load, files):
    files.write("shop", GUARDED % "old")
    with files.watch(load()):
        [error] = files.save("shop", GUARDED % "new" + "    1 / 0\n").errors
        assert "shop.py:10: ZeroDivisionError" in error
        assert "old" in runtime.execute_sync("pay").text
        files.save("shop", GUARDED % None)
        assert runtime.execute_sync("pay").text == "paid"


def test_a_module_stops_its_thread_which_may_use_the_runtime(load, files):
    source = """
        import threading
        def palette_setup(attach):
            stop = threading.Event()
            def work():
                stop.wait()
                attach.runtime.tools()
            (thread := threading.Thread(target=work, name="refresh-%d")).start()
            attach.add(thread.join)
            attach.add(stop.set)
    """

    def running():
        return [each.name for each in threading.enumerate() if each.name.startswith("refresh")]

    files.write("cache", source % 1)
    with files.watch(load()):
        files.save("cache", source % 2)
        assert running() == ["refresh-2"]
    assert running() == []


@pytest.mark.parametrize(
    "function",
    [
        "def check(call: ToolCall) -> str | None: ...",
        "def check(call): return Ask('Sure?')",
        "async def check(c: 'ToolCall'): return 'no' if c.name == 'pay' else None",
        "async def check(call, proceed): return await proceed(call)",
    ],
)
def test_a_guard_or_wrapper_is_no_tool_and_is_named_if_it_is_not_attached(files, caplog, function):
    source = (
        f"from palette import *\n{function}\ndef me(call: ToolCall) -> str: return call.context"
    )
    assert [tool.name for tool in load_tools(files.write("rules", source))] == ["me"]
    assert "left out check" in caplog.text


@pytest.mark.parametrize("header", ["pallete_setup(attach)", "setup(attach: 'Attachments')"])
def test_a_misspelt_setup_keeps_the_old_guard_and_is_no_tool(runtime, load, files, header):
    files.write("shop", source := GUARDED % "no")
    with files.watch(load()):
        [error] = files.save("shop", source.replace("palette_setup(attach)", header)).errors
        assert "Name it palette_setup" in error
        assert runtime.execute_sync("pay").error_code == "denied"


def test_a_helper_of_the_setup_is_no_tool(runtime, load, files):
    files.write("shop", "def rules(attach): pass\ndef palette_setup(attach): rules(attach)")
    with files.watch(load()):
        assert "rules" not in [tool.name for tool in runtime.tools()]


def test_tools_do_not_run_without_their_files_guard(files):
    path = files.write("shop", GUARDED % "no")
    with pytest.raises(ValueError, match="only a Watcher"):
        load_tools(path)
    with open_runtime([path], None) as runtime:
        assert runtime.execute_sync("pay").error_code == "denied"


def test_a_clash_holds_back_only_its_own_file(runtime, load, files):
    files.write("a", "def find(): return 'a'")
    files.write("c", "def other(): return 1")
    with files.watch(load()):
        assert "Two tools are named 'find'" in files.save("b", "def find(): return 'b'").errors[0]
        assert files.save("c", "def other(): return 2").changed == ["other"]
        assert runtime.execute_sync("find").text == "a"
        assert not files.save("a", "def moved(): ...").errors
        assert runtime.execute_sync("find").text == "b"


def test_an_imported_module_that_is_not_watched_is_named(load, files, caplog, monkeypatch):
    folder = files.write("shop", "import hosts_prices\ndef price(): ...").parent / "_host"
    folder.mkdir()
    (folder / "hosts_prices.py").write_text("CENTS = 1")
    monkeypatch.syspath_prepend(folder)
    __import__("hosts_prices")
    with files.watch(load()):
        wait_until(lambda: "hosts_prices.py is not reloaded" in caplog.text, 5)


async def test_in_an_async_host_a_module_is_reloaded_on_the_loops_thread(runtime, load, files):
    source = "import threading\n_ON = threading.get_ident()\ndef on(): return [_ON, %d]"
    files.write("where", source % 1)
    async with files.watch(load()):
        await asyncio.to_thread(files.save, "where", source % 2)
        assert (await runtime.execute("on")).value == [threading.get_ident(), 2]


def test_a_refused_save_leaves_none_of_its_guards(runtime, load, files):
    files.write("shop", GUARDED % None)
    palette = load()
    with files.watch(palette):
        palette.reload(palette.config.model_copy(update={"always_visible": ["pay"]}))
        assert files.save("shop", (GUARDED % "new").replace("def pay", "def renamed")).errors
        assert runtime.execute_sync("pay").text == "paid"


def test_a_removed_files_guard_goes_only_once_its_successor_works(runtime, load, files):
    rule = GUARDED[GUARDED.index("def refuse") :]
    old = files.write("old", rule % "no")
    with files.watch(load()):
        assert files.save("new", "def unfinished(").errors
        old.unlink()
        files.reloads.get(timeout=60)
        assert runtime.execute_sync("read").is_error
        files.save("new", rule % None)
        assert not runtime.execute_sync("read").is_error


def test_a_save_does_not_reorder_the_wrappers(runtime, load, files):
    source = """
        async def mark(call, proceed):
            result = await proceed(call)
            return result.model_copy(update={"text": result.text + %r})
        def palette_setup(attach):
            attach.around(mark)
    """
    files.write("a", source % " a")
    files.write("b", source % " b")
    with files.watch(load()):
        files.save("a", source % " A")
        assert runtime.execute_sync("read").text == "ran read b A"
    assert runtime.execute_sync("read").text == "ran read"


def test_a_tool_may_call_another_method_named_around(files):
    path = files.write("maths", "def mean(): mean = 1; return numpy.around(mean)")
    assert [tool.name for tool in load_tools(path)] == ["mean"]
