"""An MCP server with prompts, resources and questions. `python desk.py NAME [old]`."""

import sys

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server

NAME, IS_OLD = sys.argv[1], sys.argv[2:] == ["old"]
FORM = {"type": "object", "properties": {"word": {"type": "string"}}}


async def list_tools(context, params):
    schema = {"type": "object", "properties": {"topic": {"type": "string"}}}
    names = ["ask", "link"]
    return types.ListToolsResult(tools=[types.Tool(name=n, input_schema=schema) for n in names])


async def call_tool(context, params):
    if params.name == "link":
        await context.session.send_log_message("info", f"{NAME} links", None, context.request_id)
        await anyio.sleep(0.05)
        return types.CallToolResult(
            content=[types.ResourceLink(name="x", uri=f"unlisted://{NAME}")]
        )
    form = types.ElicitRequestFormParams(message=params.arguments["topic"], requested_schema=FORM)
    question = types.ElicitRequest(params=form)
    if IS_OLD:
        await anyio.sleep(0.1)  # so that calls overlap
        answer = await context.session.send_request(question, types.ElicitResult)
    elif not (answer := (params.input_responses or {}).get("word")):
        return types.InputRequiredResult(input_requests={"word": question})
    text = answer.content["word"] if answer.content else answer.action
    return types.CallToolResult(content=[types.TextContent(text=text)])


async def list_prompts(context, params):
    return types.ListPromptsResult(prompts=[types.Prompt(name="greet")])


async def get_prompt(context, params):
    content = types.TextContent(text=f"{NAME} greets {params.arguments['who']}")
    return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=content)])


async def list_resources(context, params):
    return types.ListResourcesResult(resources=[types.Resource(name=NAME, uri="desk://readme")])


async def list_templates(context, params):
    template = types.ResourceTemplate(name=NAME, uri_template=f"desk://{NAME}/{{page}}")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(context, params):
    content = types.TextResourceContents(uri=params.uri, text=f"{NAME} has {params.uri}")
    return types.ReadResourceResult(contents=[content])


async def complete(context, params):
    return types.CompleteResult(completion=types.Completion(values=[params.argument.value + NAME]))


async def old_era(context, call_next):
    if context.method == "server/discover":
        return types.DiscoverResult(supported_versions=["2025-11-25"], capabilities={})
    return await call_next(context)


async def main():
    server = Server(
        NAME,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_completion=complete,
    )
    if IS_OLD:
        server.middleware.append(old_era)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(main)
