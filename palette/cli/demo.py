"""`palette demo`: a parent and two children, and what each sees after every event."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from palette import Agent, Palette, PaletteConfig, ToolRuntime
from palette.cli.conversation import query_for
from palette.cli.demo_tools import BASELINE, demo_tools
from palette.cli.output import (
    declared_bytes,
    one_line,
    out,
    plain,
    print_json,
    print_tree,
    request_bytes,
)

_NOT_RUN = "it has the tool, but the demo runs none of your tools"


class Script(NamedTuple):
    search: str
    preview: str
    tool: str
    arguments: dict[str, Any]


def built_in_demo(config: PaletteConfig, as_json: bool) -> None:
    if "always_visible" not in config.model_fields_set:
        config = config.model_copy(update={"always_visible": BASELINE})
    runtime = ToolRuntime()
    with TemporaryDirectory() as folder:
        for tool in demo_tools(Path(folder)):
            runtime.register(tool)
        arguments = {"path": "sales.csv", "column": "units"}
        script = Script("average of a csv column", "zip archive", "csv_average", arguments)
        _Show(Palette(runtime, config), as_json).play(script)


def user_tools_demo(runtime: ToolRuntime, config: PaletteConfig, as_json: bool) -> None:
    palette = Palette(runtime, config)
    with palette, runtime.agents.create("probe") as probe:
        hidden = palette.hidden(probe)
    if not hidden:
        raise ValueError(
            "No tool is hidden, so there is nothing to show. Add tools, or defer more."
        )
    tool = min(hidden, key=lambda tool: bool(tool.parameters.get("required")))
    runtime.guard(lambda call: _NOT_RUN if call.name == tool.name else None)
    _Show(palette, as_json).play(Script(query_for(tool), query_for(hidden[-1]), tool.name, {}))


class _Show:
    def __init__(self, palette: Palette, as_json: bool) -> None:
        self._palette = palette
        self._runtime = palette.runtime
        self._as_json = as_json
        self._steps: list[dict[str, object]] = []

    def play(self, script: Script) -> None:
        agents, everything = self._runtime.agents, self._runtime.schemas()
        full = (
            f"{len(everything):,} tools would cost {declared_bytes(everything):,} B in each request"
        )
        with self._palette:
            parent = agents.create("parent")
            first, second = agents.create("child-a", parent), agents.create("child-b", parent)
            baseline = ", ".join(schema.name for schema in self._runtime.schemas(parent))
            self._step(f"{full}. The palette loads", f"baseline: {baseline}")
            self._search(first, script.search, unlock=True)
            self._search(second, script.preview, unlock=False)
            calls = [self._call(agent, script) for agent in (first, second)]
            self._step(f"Both children call {script.tool}", *calls)
            first.dispose()
            self._step("child-a is disposed, and its parent lets go of its tools")
        self._step("The palette unloads")
        if self._as_json:
            print_json(self._steps)

    def _search(self, agent: Agent, query: str, unlock: bool) -> None:
        result = self._palette.search(agent, query, unlock=unlock)
        found = ", ".join(match.name for match in result.matches) or "nothing hidden"
        self._step(
            f"{agent.id} {'searches' if unlock else 'previews'} {query!r}", f"found: {found}"
        )

    def _call(self, agent: Agent, script: Script) -> str:
        result = self._runtime.execute_sync(script.tool, script.arguments, agent)
        if result.error_code in ("denied", "invalid_arguments"):
            return f"{agent.id}: {_NOT_RUN}"
        code = f"[{result.error_code}] " if result.is_error else ""
        return f"{agent.id}: {code}{result.text}"

    def _step(self, event: str, *notes: str) -> None:
        if self._as_json:
            agents = {
                agent.id: {
                    "tools": [schema.name for schema in self._runtime.schemas(agent)],
                    "bytes": request_bytes(self._palette, agent),
                }
                for agent in self._runtime.agents
            }
            self._steps.append({"event": event, "notes": notes, "agents": agents})
            return
        out.print(plain(event, "bold"))
        for note in notes:
            out.print(plain(f"  {one_line(note, 200)}", "dim"))
        print_tree(self._palette, most_names=2)
        out.print()
