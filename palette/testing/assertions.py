"""Assertions whose failures show the tree and who sees what."""

import re
from collections.abc import Callable, Mapping
from typing import NoReturn

from palette.runtime import Agent, ToolRuntime

# A catalog line for one of the groups that the suites register.
_CATALOG_LINE = re.compile(r"^(?:other|admin|\w+_shop)(?::| \().*", re.MULTILINE)


def build_tree(runtime: ToolRuntime, *paths: str) -> dict[str, Agent]:
    """Create the agents along paths such as `root/a/a1`, and return them by id."""
    agents: dict[str, Agent] = {}
    for path in paths:
        parent = None
        for id in path.split("/"):
            if id in runtime.agents:
                agent = runtime.agents.get(id)
            else:
                agent = runtime.agents.create(id, parent)
            if agent.parent is not parent:
                raise ValueError(f"{path!r} gives {id!r} a second parent. Start from the root.")
            agents[id] = parent = agent
    return agents


def assert_sees(runtime: ToolRuntime, agent: Agent | str, *names: str) -> None:
    """Assert that the agent's next request declares each of `names`."""
    __tracebackhide__ = True
    agent = runtime.agents.require(agent)
    if missing := sorted(set(names).difference(_declared(runtime, agent.id))):
        _fail(runtime, f"{agent.id} should see {', '.join(missing)}, but does not.")


def assert_hidden(runtime: ToolRuntime, agent: Agent | str, *names: str) -> None:
    """Assert that the agent's next request declares none of `names`, though each is registered."""
    __tracebackhide__ = True
    agent = runtime.agents.require(agent)
    if leaked := sorted(set(names).intersection(_declared(runtime, agent.id))):
        _fail(runtime, f"{agent.id} should not see {', '.join(leaked)}, but does.")
    with runtime.batch():
        resolvers = [runtime.resolver(each) for each in runtime.agents]
        unknown = [name for name in names if not any(each.resolve(name) for each in resolvers)]
    if unknown:
        _fail(runtime, f"No tool is named {', '.join(unknown)}, so its absence proves nothing.")


def assert_no_leaks(runtime: ToolRuntime) -> None:
    """Assert that no living agent has a restriction, and that no runtime signal has a receiver."""
    __tracebackhide__ = True
    leaks = [
        f"{type(binding.restriction).__name__} restricts {agent.id}"
        for agent in runtime.agents
        for binding in runtime.restrictions(agent)
        if not binding.inherited
    ]
    leaks += [
        f"{receiver!r} receives {name}"
        for name, signal in vars(runtime.signals).items()
        for receiver in signal.receivers.values()
    ]
    if leaks:
        _fail(runtime, f"Left behind: {'; '.join(leaks)}. Dispose or disconnect each.")


def catalog_words(system_prompt: str) -> set[str]:
    """Return the words in the catalog's lines, ignoring the host's own text in the prompt."""
    lines = _CATALOG_LINE.findall(system_prompt)
    return {word for line in lines for word in line.replace(":", " ").split()}


def draw_tree(parents: Mapping[str, str | None], describe: Callable[[str], str]) -> str:
    """Return one indented line for each agent. `parents` must list parents before children."""
    paths: dict[str | None, tuple[str, ...]] = {None: ()}
    for id, parent in parents.items():
        paths[id] = (*paths[parent], id)
    lines = sorted(paths[id] for id in parents)
    return "\n".join(f"{'  ' * len(path)}{path[-1]}: {describe(path[-1])}" for path in lines)


def _declared(runtime: ToolRuntime, id: str) -> list[str]:
    return [schema.name for schema in runtime.schemas(id)]


def _fail(runtime: ToolRuntime, problem: str) -> NoReturn:
    __tracebackhide__ = True
    parents = {agent.id: agent.parent.id if agent.parent else None for agent in runtime.agents}
    tree = draw_tree(parents, lambda id: ", ".join(_declared(runtime, id)))
    raise AssertionError(f"{problem}\n{tree}")
