"""How many real schemas pass llama.cpp's grammar step, as they are and as we declare them."""

from palette import Palette, PaletteConfig
from palette.providers import ChatTools
from tests.benchmarks.common import runtime_with, table
from tests.llama.server import LlamaServer


def without_descriptions(node):
    """A grammar ignores them, and the server would take long to read them."""
    if isinstance(node, list):
        return [*map(without_descriptions, node)]
    if not isinstance(node, dict):
        return node
    kept = {k: v for k, v in node.items() if not (k == "description" and isinstance(v, str))}
    return {key: without_descriptions(value) for key, value in kept.items()}


def declared(entry):
    runtime = runtime_with([entry])
    with Palette(runtime, PaletteConfig(keep=["*"])) as palette:
        return ChatTools(palette, runtime.agents.create("agent")).declare()[0]


def original(entry):
    return {"type": "function", "function": {"name": "tool", "parameters": entry["inputSchema"]}}


def run(data):
    entries, rows = data.tools("mcp"), []
    with LlamaServer(context_tokens=8192) as server:
        for label, form in (
            ("As the servers give them", original),
            ("As `ChatTools` declares them", declared),
        ):
            failing = [
                e["name"] for e in entries if not server.accepts([without_descriptions(form(e))])
            ]
            rows.append([label, len(entries) - len(failing), ", ".join(failing[:3])])
    table(["Schemas", f"Pass, of {len(entries)}", "The first that fail"], rows)
