import socket
import subprocess
import sys
import time
from pathlib import Path

from palette import Tool, ToolRuntime

ROOT = Path(__file__).parent.parent

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAE"
    "hQGAhKmMIQAAAABJRU5ErkJggg=="
)
JPEG = "/9j/wAARCAABAAH/2gAC/9k="
"""The markers of a 1 by 1 image: its start, size, scan and end."""
CATALOGUE = {
    "read": "Read a file.",
    "bash": "Run a shell command.",
    "send_mail": "Deliver an email to someone.",
    "post_message": "Write in a chat channel.",
    "resize": "Scale an image.",
    "book_room": "Reserve a meeting room.",
}


def tool(name, description="", handler=None, **fields):
    handler = handler or (lambda call: f"ran {name}")
    return Tool(name=name, description=description, handler=handler, **fields)


def runtime_with(*tools, **options):
    runtime = ToolRuntime(**options)
    for each in tools:
        runtime.register(each)
    return runtime


def schema(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def sees(runtime, agent=None):
    return [declared.name for declared in runtime.schemas(agent)]


def found(result):
    return [match.name for match in result.matches]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return outcome


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def python(*arguments, cwd=ROOT, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd, **options)


def cli(*arguments, **options):
    return python("-m", "palette", *arguments, **options)


def spend_once():
    """Returns a store for `spend_approval`, which several runtimes can share."""
    spent = set()
    return lambda key: key not in spent and not spent.add(key)
