import subprocess
import sys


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
