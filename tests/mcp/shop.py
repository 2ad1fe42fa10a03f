"""An MCP server on the official SDK. `python shop.py [PORT]`; with a port it speaks HTTP."""

import os
import sys
from pathlib import Path

import anyio
import mcp_types as types
import uvicorn
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

TOOLS = {
    "stock_level": "Count the goods in the warehouse.",
    "refund": "Pay a customer back.",
    "photo": "Take a picture.",
    "dump": "Give much text.",
    "slow": "Work until cancelled.",
    "crash": "End the process.",
    "restock": "Change the list.",
    "whoami": "Tell the process, or the caller's token.",
    "ranks": "Give an array.",
}
SCHEMA = {"type": "object", "properties": {"item": {"type": "string"}}}
bus = InMemorySubscriptionBus()


def note(event):
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        print(event, file=journal)


def text(value, **fields):
    return types.CallToolResult(content=[types.TextContent(text=str(value))], **fields)


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    writes = Path(f"{os.environ['JOURNAL']}.writes").exists()
    read_only = types.ToolAnnotations(read_only_hint=not writes)
    page = [
        types.Tool(name=name, description=about, input_schema=SCHEMA, annotations=read_only)
        for name, about in [*TOOLS.items()][start : start + 4]
    ]
    more = start + 4 < len(TOOLS)
    return types.ListToolsResult(tools=page, next_cursor=str(start + 4) if more else None)


async def call_tool(context, params):
    match params.name:
        case "stock_level":
            return text("7 left", structured_content={"count": 7})
        case "ranks":
            return text("[1, 2]", structured_content=[1, 2])
        case "refund":
            return text("No such order.", is_error=True)
        case "photo":
            image = types.ImageContent(data="AAAA", mime_type="image/png")
            sound = types.AudioContent(data="BBBB", mime_type="audio/wav")
            return types.CallToolResult(content=[image, sound])
        case "dump":
            await context.session.report_progress(1)  # so that HTTP answers with a stream
            return text("é" * 4_000_000)
        case "slow":
            try:
                await context.session.report_progress(1, 2, "half")
                await anyio.sleep_forever()
            finally:
                note("cancelled")
        case "crash":
            note("crashed")
            os._exit(1)
        case "restock":
            del TOOLS["refund"]
            TOOLS.update(photo="Take a better picture.", reorder="Buy more goods.")
            await bus.publish(ToolsListChanged())
            await context.session.send_tool_list_changed()
        case "whoami":
            return text(
                context.request.headers["authorization"] if context.request else os.getpid()
            )
    return text("done")


server = Server(
    "shop",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_subscriptions_listen=ListenHandler(bus),
)


async def old_era(context, call_next):
    if context.method == "server/discover":
        return types.DiscoverResult(supported_versions=["2025-11-25"], capabilities={})
    return await call_next(context)


async def main():
    async with stdio_server() as streams:
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        await server.run(*streams, options)


if __name__ == "__main__":
    if os.environ.get("OLD_ERA"):
        server.middleware.append(old_era)
    if sys.argv[1:]:
        uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="critical")
    else:
        anyio.run(main)
