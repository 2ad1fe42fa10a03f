"""Adapters for agent frameworks, each in a module of its own, and the kit to build one on.

An adapter changes what goes to the model and what comes back, and nothing in between. The framework
keeps its own tools and sees only real calls, so its rules hold because it applies them itself.

A call takes this way:

1. `Boundary.real_call` turns what the model sent into a call of a tool that the framework holds.
2. The framework applies its hooks and approvals, and calls that tool.
3. The adapter's code for that tool passes the call to `Calls.run`.
4. The run's `Session` executes it in the runtime, with the wrappers and guards.
5. The handler runs. For one of the framework's own tools, that is the function which the adapter
   gave to `Calls.run`.
"""

from palette.clients.claude_files import ClaudeFiles
from palette.extras import needs, require_names
from palette.manager import TOOL_SEARCH
from palette.runtime import CallingThread, run_blocking
from palette.session import TOOL_CALL, declined, parts, refusal_for, text_or_blocks, wire_name

# isort: split
from palette.hosts.adapter import Adapter, Parent, Setup, Tenant
from palette.hosts.boundary import Boundary
from palette.hosts.calls import Calls, Native
from palette.hosts.run import Run
from palette.hosts.stand_in import StandIn
from palette.hosts.values import json_view
from palette.hosts.words import RealCall, as_sent

__all__ = [
    "TOOL_CALL",
    "TOOL_SEARCH",
    "Adapter",
    "Boundary",
    "CallingThread",
    "Calls",
    "ClaudeFiles",
    "Native",
    "Parent",
    "RealCall",
    "Run",
    "Setup",
    "StandIn",
    "Tenant",
    "as_sent",
    "declined",
    "json_view",
    "needs",
    "parts",
    "refusal_for",
    "require_names",
    "run_blocking",
    "text_or_blocks",
    "wire_name",
]
