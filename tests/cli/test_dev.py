import subprocess
import sys

from tests.helpers import cli


def test_the_shell_drives_agents_and_tells_what_a_reload_changed_for_whom(tmp_path):
    (module := tmp_path / "tools.py").write_text("def greet(name: str): return f'Hi {name}'")
    command = [sys.executable, "-m", "palette", "dev", "--tools", module]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as shell:

        def expect(text, after=None):
            if after:
                print(after, file=shell.stdin, flush=True)
            assert any(text in line for line in shell.stdout)

        expect("root", after="spawn root")
        expect("└─ kid", after="spawn kid root")
        expect("[not_unlocked]", after="call kid greet")
        expect("ready to call: greet", after="search kid greet")
        expect("Hi Ada", after='call kid greet {"name": "Ada"}')
        expect("unlocked by 'kid'", after="explain root greet")
        expect("Released greet", after="release root greet")
        expect("not JSON", after="call kid greet {")
        expect("Usage: spawn AGENT", after="spawn")
        expect("not a command", after="dance")
        module.write_text("def greet(name: str): return f'Bye {name}'\ndef wave(): ...")
        expect("reloaded: +wave ~greet")
        assert shell.stdout.readline() == "  kid: ~greet\n"
        expect("Bye Ada", after='call kid greet {"name": "Ada"}')
        expect("not a living agent", after="dispose root\nsearch kid greet")
        shell.stdin.close()
        assert shell.wait() == 0


def test_the_shell_shows_where_a_handler_failed(tmp_path):
    (tmp_path / "tools.py").write_text("def greet():\n    return nmae\n")
    lines = "spawn a\nsearch a greet\ncall a greet\n"
    shown = cli("dev", "--tools", "tools.py", input=lines, cwd=tmp_path).stdout
    assert 'tools.py", line 2, in greet' in shown and shown.count("File ") == 1
