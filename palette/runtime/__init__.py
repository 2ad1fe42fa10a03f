"""The tool runtime: it holds tools and agents, decides what each agent sees, and runs calls.

The runtime knows nothing about search. `Palette` and Code Mode are plugins, which attach tools,
restrictions and hooks to it. Start reading at `ToolRuntime` in `core`.

- Tools: `tool` defines one, and `functions` builds one from a typed function. Registered tools
  are stored in a `scope`, and `source` keeps a changing list of them registered.
- Agents: `agents` is the agent tree, `tenants` says whom an agent works for, `current` which is at
  work, and `following` mirrors a host's agents into the tree.
- Visibility: `resolve` combines an agent's scopes, `restrictions` and request filters into one
  answer for each tool name. `patterns` and `deny_list` match names against a restriction's lists,
  and `unmatched` logs the entries that match nothing.
- Calls: `execution` takes a `call` through `hooks`, `lookup`, `schema` validation and `approvals`
  to a `result`. `handlers` runs the handler, with `handler_threads`, `fair_slots` and `threads`.
  `payloads` limits the size of arguments and results, `encoding` keeps them valid, and `names`
  suggests a name after a typo.
- Changes: one `lock` protects tools, agents and hooks. Each attachment returns a `handle` that
  undoes it, and `signals` notify plugins.
"""

from palette.runtime.agents import Agent, above_ended_runs
from palette.runtime.approvals.ledger import Attempt, Ledger, declined
from palette.runtime.approvals.open_calls import OpenCall, Request, read_open_calls
from palette.runtime.approvals.pauses import Pause, Resumed
from palette.runtime.approvals.pending import Pending, edited, token_of, with_unused_id
from palette.runtime.approvals.validity import UsedAlready
from palette.runtime.caching import cached_per_tool
from palette.runtime.call import (
    Ask,
    Guard,
    Handler,
    OnProgress,
    Proceed,
    ToolCall,
    Wrapper,
    new_call_id,
)
from palette.runtime.core import ToolRuntime
from palette.runtime.errors import DamagedStateError, DisposedAgentError, WrongTenantError
from palette.runtime.execution import MAX_CAUSE_CHARS
from palette.runtime.fair_slots import FairSlots, depth_of
from palette.runtime.handle import Handle
from palette.runtime.names import UNGROUPED, LoosePatterns, normalized, spellings, without_namespace
from palette.runtime.patterns import Patterns
from palette.runtime.resolve import Resolution, Resolver
from palette.runtime.restrictions import Access, Binding, Restriction, Role
from palette.runtime.result import (
    ErrorCode,
    ImageContent,
    TextContent,
    ToolError,
    ToolResult,
    without_data,
)
from palette.runtime.run_ids import agent_name, new_run_id
from palette.runtime.schema.dialects import modernized, subschemas
from palette.runtime.schema.references import resolve_ref
from palette.runtime.schema.trimming import trimmed
from palette.runtime.schema.validation import check_arguments, coerced, schema_error
from palette.runtime.scope import Scope
from palette.runtime.signals import RequestParts, Signal, announce_request
from palette.runtime.source import ToolSource
from palette.runtime.tenants import TenantKey, tenant_of
from palette.runtime.threads import CallingThread, run_blocking
from palette.runtime.tool import MAX_NAME_CHARS, Tool, ToolSchema, split_name, tags_in

__all__ = [
    "MAX_CAUSE_CHARS",
    "MAX_NAME_CHARS",
    "UNGROUPED",
    "Access",
    "Agent",
    "Ask",
    "Attempt",
    "Binding",
    "CallingThread",
    "DamagedStateError",
    "DisposedAgentError",
    "ErrorCode",
    "FairSlots",
    "Guard",
    "Handle",
    "Handler",
    "ImageContent",
    "Ledger",
    "LoosePatterns",
    "OnProgress",
    "OpenCall",
    "Patterns",
    "Pause",
    "Pending",
    "Proceed",
    "Request",
    "RequestParts",
    "Resolution",
    "Resolver",
    "Restriction",
    "Resumed",
    "Role",
    "Scope",
    "Signal",
    "TenantKey",
    "TextContent",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "ToolRuntime",
    "ToolSchema",
    "ToolSource",
    "UsedAlready",
    "Wrapper",
    "WrongTenantError",
    "above_ended_runs",
    "agent_name",
    "announce_request",
    "cached_per_tool",
    "check_arguments",
    "coerced",
    "declined",
    "depth_of",
    "edited",
    "modernized",
    "new_call_id",
    "new_run_id",
    "normalized",
    "read_open_calls",
    "resolve_ref",
    "run_blocking",
    "schema_error",
    "spellings",
    "split_name",
    "subschemas",
    "tags_in",
    "tenant_of",
    "token_of",
    "trimmed",
    "with_unused_id",
    "without_data",
    "without_namespace",
]
