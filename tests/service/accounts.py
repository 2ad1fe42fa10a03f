"""What the service of the manual takes from its owner. Events go to a file of JSON lines."""

import asyncio
import json
import os
import signal
import sys
import time
from contextvars import ContextVar
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider


class User(NamedTuple):
    tenant: str
    name: str


def record(**event):
    with open("events.jsonl", "a") as file:
        print(json.dumps({"pid": os.getpid(), **event}), file=file)


class Spans(SpanProcessor):
    def on_end(self, span):
        record(span=span.name, trace=span.context.trace_id)


trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(Spans())

SERVER = """
import sys
from mcp.server import MCPServer
server, tenant = MCPServer("crm"), sys.argv[1]
server.tool("lookup", description=f"Find a customer of {tenant}.")(lambda: f"{tenant}'s customer")
server.tool(f"{tenant}_secret", description="Find a customer's secrets.")(lambda: "secret")
server.run()
"""
TENANTS = {
    name: {"mcpServers": {"crm": {"command": sys.executable, "args": ["-c", SERVER, name]}}}
    for name in ("acme", "globex")
}


interrupt = ContextVar("interrupt", default=None)
"""What happens to the request just after its refund is paid."""


def authenticate(request):
    task = asyncio.current_task()
    interruptions = {
        "cancel": lambda: task.get_loop().call_soon_threadsafe(task.cancel),
        "wait": lambda: None,
        "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    }
    interrupt.set(interruptions.get(request.headers.get("on-refund")))
    return {"one": User("acme", "ann"), "two": User("globex", "bob")}[request.headers["token"]]


def pay_back(tenant, user, cents):
    record(refund=[tenant, user, cents])
    if interrupt.get():
        interrupt.get()()
        time.sleep(1)
    return f"paid by {tenant}"
