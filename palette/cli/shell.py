"""`palette dev`: a shell over live agents, which shows how each reload changes their tools."""

import cmd
import inspect
import json
import sys
import sysconfig
import traceback
from pathlib import Path

from palette import Palette, Tool
from palette.cli.output import out, plain, print_tree
from palette.reload import Reload

_OWN_FOLDERS = (str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"))


class Shell(cmd.Cmd):
    intro = "Type help for the commands. Saved files are reloaded."

    def __init__(self, palette: Palette) -> None:
        super().__init__()
        self.prompt = "palette> " if sys.stdin.isatty() else ""
        self._palette = palette
        self._runtime = palette.runtime
        self._seen: dict[str, dict[str, Tool]] = {}

    def do_spawn(self, line: str) -> None:
        """spawn AGENT [PARENT]: create an agent"""
        agent, *parent = self._arguments_of(line, 1, most=2)
        self._runtime.agents.create(agent, *parent)
        print_tree(self._palette)

    def do_search(self, line: str) -> None:
        """search AGENT WORDS...: search and unlock, and show what the model would read"""
        agent, *words = self._arguments_of(line, 2)
        out.print(plain(self._palette.search(agent, " ".join(words)).text))

    def do_call(self, line: str) -> None:
        """call AGENT TOOL [JSON]: call a tool, with arguments such as {"path": "a.txt"}"""
        self._arguments_of(line, 2)
        agent, name, *rest = line.split(maxsplit=2)
        try:
            arguments = json.loads(rest[0]) if rest else {}
        except (ValueError, RecursionError) as error:
            raise ValueError(f'The arguments are not JSON, such as {{"a": 1}}: {error}') from None
        result = self._runtime.execute_sync(name, arguments, agent)
        code = f"[{result.error_code}] " if result.is_error else ""
        out.print(plain(code + result.text, "red" if code else ""))
        if result.exception:
            out.print(plain(_handlers_traceback(result.exception), "dim"))

    def do_explain(self, line: str) -> None:
        """explain AGENT TOOL: tell why the agent does or does not see a tool"""
        agent, name = self._arguments_of(line, 2, most=2)
        out.print(plain(self._palette.explain(agent, name)))

    def do_release(self, line: str) -> None:
        """release AGENT TOOL...: hide unlocked tools again"""
        agent, *names = self._arguments_of(line, 2)
        out.print(plain(f"Released {', '.join(self._palette.release(agent, names)) or 'nothing'}."))

    def do_dispose(self, line: str) -> None:
        """dispose AGENT: end an agent and its descendants"""
        self._runtime.agents.require(*self._arguments_of(line, 1, most=1)).dispose()
        print_tree(self._palette)

    def do_tree(self, line: str) -> None:
        """tree: show the agents, their requests' sizes and their unlocks"""
        print_tree(self._palette)

    def do_help(self, line: str) -> None:
        """help: show this"""
        for name, method in vars(Shell).items():
            if name.startswith("do_") and name != "do_EOF":
                usage, _, purpose = method.__doc__.partition(": ")
                out.print(f"  {usage:<24}{purpose}")

    def do_quit(self, line: str) -> bool:
        """quit: leave"""
        return True

    do_EOF = do_quit

    def run(self) -> None:
        while True:
            try:
                return self.cmdloop()
            except KeyboardInterrupt:  # discard the current line, but keep the shell running
                self.intro = ""
                out.print()

    def onecmd(self, line: str) -> bool:
        try:
            return super().onecmd(line)
        except ValueError as error:
            out.print(plain(f"error: {error}", "red"))
            return False
        finally:
            self._snapshot()

    def emptyline(self) -> bool:
        return False

    def default(self, line: str) -> None:
        raise ValueError(f"{line.split()[0]!r} is not a command. Type help.")

    def report(self, reload: Reload) -> None:
        """Print what a reload changed, and redraw the prompt. It runs on the watcher's thread."""
        lines = [plain(f"error: {error}", "red") for error in reload.errors]
        changes = _marked(reload.added, reload.changed, reload.removed)
        changes += [f"server:{name}" for name in reload.servers]
        if summary := " ".join(["config", *changes] if reload.config_changed else changes):
            lines.append(plain(f"reloaded: {summary}", "bold"))
        before = self._snapshot()
        for agent, now in self._seen.items():
            old = before.get(agent, now)
            changed = [name for name in now if old.get(name, now[name]) is not now[name]]
            if marks := _marked([*now.keys() - old], changed, [*old.keys() - now]):
                lines.append(plain(f"  {agent}: {' '.join(marks)}"))
        if lines:
            out.print()
            for line in lines:
                out.print(line)
            typed = sys.modules["readline"].get_line_buffer() if "readline" in sys.modules else ""
            print(self.prompt + ("" if typed.endswith("\n") else typed), end="", flush=True)

    def _snapshot(self) -> dict[str, dict[str, Tool]]:
        """Record the tools that each agent sees, and return the previous record."""
        runtime, before = self._runtime, self._seen
        with runtime.batch():
            self._seen = {a.id: {t.name: t for t in runtime.tools(a)} for a in runtime.agents}
        return before

    def _arguments_of(self, line: str, least: int, most: int = sys.maxsize) -> list[str]:
        words = line.split()
        if not least <= len(words) <= most:
            command = getattr(self, f"do_{self.parseline(self.lastcmd)[0]}")
            raise ValueError(f"Usage: {inspect.getdoc(command)}")
        return words


def _handlers_traceback(error: BaseException) -> str:
    """Format a traceback without the frames that lead up to the user's own code."""
    described = traceback.TracebackException.from_exception(error)
    while described.stack and described.stack[0].filename.startswith(_OWN_FOLDERS):
        del described.stack[0]
    return "".join(described.format()).rstrip()


def _marked(added: list[str], changed: list[str], removed: list[str]) -> list[str]:
    groups = zip("+~-", (added, changed, removed), strict=True)
    return [mark + name for mark, names in groups for name in sorted(names)]
