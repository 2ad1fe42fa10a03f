"""A server that forks after it has imported the application, and the end of a process."""

from textwrap import dedent

import pytest

from tests.helpers import python

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    def run(source):
        start = (
            "import os, signal, threading, time\nfrom palette import *\nruntime = ToolRuntime()\n"
        )
        return python("-W", "ignore", "-c", start + dedent(source), cwd=tmp_path, timeout=60).stdout

    return run


@pytest.mark.parametrize(("before", "answer"), [("", "42"), ("program()", "after the fork")])
def test_code_mode_answers_after_a_fork(run, before, answer):
    assert answer in run(f"""
        from palette.code_mode import CodeMode
        program = lambda: runtime.execute_sync("run_code", dict(code="40 + 2")).text
        with CodeMode(runtime):
            {before}
            if not os.fork():
                signal.alarm(30)
                print(program(), flush=True)
                os._exit(0)
            os.wait()
    """)


def test_a_watcher_reloads_after_a_fork(run, tmp_path):
    (tmp_path / "tools.py").write_text("def price(): return 'old'")
    assert "new" in run("""
        import pathlib, queue
        from palette.reload import Watcher
        reloads = queue.Queue()
        with Palette(runtime) as p, Watcher(p, tools=["tools.py"], on_reload=reloads.put):
            if not os.fork():
                pathlib.Path("tools.py").write_text("def price(): return 'new'")
                reloads.get(timeout=30)
                print(runtime.execute_sync("price").text, flush=True)
                os._exit(0)
            os.wait()
    """)


def test_ctrl_c_lets_a_sync_handler_finish(run):
    assert "credited" in run("""
        @runtime.tool
        def transfer():
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)
            print("credited")
        runtime.execute_sync("transfer")
    """)


def test_the_exit_waits_for_a_handlers_thread_but_not_past_a_deadline(run):
    printed = run("""
        runtime.tool(lambda: threading.Timer(0.5, print, ["sent"]).start(), name="mail")
        runtime.tool(lambda: (time.sleep(5), print("late")), name="stuck", timeout=0.1)
        runtime.execute_sync("stuck"), runtime.execute_sync("mail")
    """)
    assert printed == "sent\n"


def test_an_open_journal_writes_its_last_rows_at_exit(run, tmp_path):
    run("""
        from palette.journal import Journal
        (palette := Palette(runtime)).load()
        Journal(palette, "journal.db")
        palette.search(runtime.agents.create("agent"), "make a thumbnail")
    """)
    assert any(b"make a thumbnail" in file.read_bytes() for file in tmp_path.glob("journal.db*"))
