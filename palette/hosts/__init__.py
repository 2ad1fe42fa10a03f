"""Adapters for agent frameworks, and the kit that they are built on.

An adapter changes only what is sent to the model and what the model sends back. The framework still
holds every tool and makes every call under the tool's real name. So the framework's hooks, filters
and approvals keep working, and no adapter has to imitate them.

An adapter deals with three kinds of tool:

- A runtime tool is registered in the `ToolRuntime`. The adapter presents it to the framework as an
  ordinary tool.
- A framework tool is given to the adapter by the user. It is hidden, searched and guarded like a
  runtime tool, but the framework runs it. The runtime marks it `Tool.external`, and its return
  value comes back as `Native`.
- A directly attached tool is given to the framework's agent without the adapter. It is always
  visible, and its calls bypass the runtime. The kit's API calls these `others`.

A run is one invocation of a framework's agent. A step is one request to the model, with the calls
in its reply. An adapter keeps its settings in an `Adapter`, and creates a `Run` for each run. The
run creates a `Step` for each request, executes the calls, and takes the answers to their approval
requests.

A call takes this path:

1. `Step.real_call` turns the model's original call, which may use `tool_call` or an encoded
   name, into the real call.
2. The framework applies its hooks and approvals, and calls the tool.
3. The adapter's code for that tool passes the call to `Run.call`. (In a framework with no hook
   around its tools, a framework tool's call may instead use `Run.check` and `Run.report`.)
4. The run's `Session` executes it in the runtime, with the wrappers and guards.
5. The handler runs. For a framework tool, the handler is the function that the adapter passed to
   `Run.call`, which hands the call back to the framework.

The adapters are `adk`, `claude_agent`, `langchain` (with `deepagents` on top), `openai_agents`,
`pydantic_ai` and `strands`. The docstring of each traces this path through its framework.

The kit is provisional: a release may change it, with a step in the changelog.
"""

from palette.hosts.adapter import Adapter, Parent, Setup, Tenant
from palette.hosts.history import RealCall
from palette.hosts.native import Native
from palette.hosts.run import Run
from palette.hosts.step import Step
from palette.manager import TOOL_SEARCH
from palette.session import TOOL_CALL, refusal_for

__all__ = [
    "TOOL_CALL",
    "TOOL_SEARCH",
    "Adapter",
    "Native",
    "Parent",
    "RealCall",
    "Run",
    "Setup",
    "Step",
    "Tenant",
    "refusal_for",
]
