"""A scripted model, for any framework."""

import importlib
from importlib.util import find_spec

ROUTES = {
    "direct": lambda name, **given: (name, given),
    "tool_call": lambda name, **given: ("tool_call", {"name": name, "arguments": given}),
    "program": lambda name, **given: ("run_code", {"code": f"await tools[{name!r}](**{given})"}),
}

# Strands cannot be installed beside the `mcp` extra, so it is tested in an environment of its own.
FRAMEWORKS = (
    ["strands"] if find_spec("strands") else ["pydantic_ai", "langchain", "openai_agents", "adk"]
)


def stack(framework):
    if framework == "claude_agent":
        return importlib.import_module("tests.external.claude_agent")
    return importlib.import_module(f"palette.testing.drivers.{framework}")


class Script:
    """Plays turns, each a call or a list of calls, then ends. Keeps the steps that it was shown."""

    def __init__(self, *turns):
        self.turns = [*turns]
        self.steps = []

    async def __call__(self, step):
        self.steps.append(step)
        turn = self.turns.pop(0) if self.turns else []
        turn = turn(step) if callable(turn) else turn
        return turn if isinstance(turn, list) else [turn]


def search(*names):
    return "tool_search", {"names": [*names]}
