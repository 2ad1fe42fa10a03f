"""The tools, prompts and resources that the conformance suite wants of a server, on stdio."""

import json

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged

TEXT = {"type": "text", "text": "This is a simple text response for testing."}
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
EMBEDDED = {
    "type": "resource",
    "resource": {"uri": "test://embedded-resource", "mimeType": "text/plain", "text": "Embedded."},
}
CONTENT = {
    "test_simple_text": [TEXT],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}],
    "test_embedded_resource": [EMBEDDED],
    "test_multiple_content_types": [TEXT, IMAGE, EMBEDDED],
    "test_error_handling": [TEXT],
    "test_tool_with_logging": [TEXT],
    "test_logging_tool": [TEXT],
    "test_trigger_prompt_change": [TEXT],
    "test_tool_with_progress": [TEXT],
}
STRING, OPTIONS = {"type": "string"}, ["option1", "option2", "option3"]
TITLED = [{"const": f"value{n}", "title": f"Option {n}"} for n in (1, 2, 3)]
FORMS = {
    "test_elicitation": {"username": STRING, "email": STRING},
    "test_streaming_elicitation": {"name": STRING},
    "test_elicitation_sep1034_defaults": {
        "name": {**STRING, "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {**STRING, "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    },
    "test_elicitation_sep1330_enums": {
        "untitledSingle": {**STRING, "enum": OPTIONS},
        "titledSingle": {**STRING, "oneOf": TITLED},
        "legacyEnum": {**STRING, "enum": OPTIONS, "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": {**STRING, "enum": OPTIONS}},
        "titledMulti": {"type": "array", "items": {"anyOf": TITLED}},
    },
}


def form(**properties):
    schema = {"type": "object", "properties": properties}
    params = types.ElicitRequestFormParams(message="Please answer.", requested_schema=schema)
    return types.ElicitRequest(params=params)


SAMPLE = types.CreateMessageRequest(
    params={"messages": [{"role": "user", "content": TEXT}], "maxTokens": 100}
)
NAME, ROOTS, ASKS = form(name=STRING), types.ListRootsRequest(), "test_input_required_result"
ROUNDS = {
    **{name: [{"form": form(**fields)}] for name, fields in FORMS.items()},
    "test_sampling": [{"sample": SAMPLE}],
    "test_missing_capability": [{"sample": SAMPLE}],
    f"{ASKS}_elicitation": [{"user_name": NAME}],
    f"{ASKS}_sampling": [{"capital_question": SAMPLE}],
    f"{ASKS}_capabilities": [{"capital_question": SAMPLE}],
    f"{ASKS}_list_roots": [{"client_roots": ROOTS}],
    f"{ASKS}_request_state": [{"confirm": form(ok={"type": "boolean"})}],
    f"{ASKS}_tampered_state": [{"confirm": form(ok={"type": "boolean"})}],
    f"{ASKS}_multiple_inputs": [{"user_name": NAME, "greeting": SAMPLE, "client_roots": ROOTS}],
    f"{ASKS}_multi_round": [{"step1": NAME}, {"step2": form(color=STRING)}],
}
SCHEMAS = {
    **{name: {"type": "object"} for name in (*CONTENT, *ROUNDS)},
    "test_header": {
        "type": "object",
        "properties": {"region": {**STRING, "x-mcp-header": "Region"}},
    },
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {"$anchor": "addressDef", "type": "object", "properties": {"city": STRING}}
        },
        "properties": {"address": {"$ref": "#/$defs/address"}, "phone": STRING, "email": STRING},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["address"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
}
PROMPTS = {
    "test_simple_prompt": TEXT,
    "test_prompt_with_arguments": None,
    "test_prompt_with_embedded_resource": EMBEDDED,
    "test_prompt_with_image": IMAGE,
    f"{ASKS}_prompt": TEXT,
}
bus = InMemorySubscriptionBus()


def question(params, rounds):
    done = int(params.request_state or 0)
    if done < len(rounds):
        return types.InputRequiredResult(input_requests=rounds[done], request_state=str(done + 1))
    return None


async def list_tools(context, params):
    tools = [types.Tool(name=n, description=n, input_schema=s) for n, s in SCHEMAS.items()]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    if params.name == "test_trigger_prompt_change":
        PROMPTS[f"prompt_{len(PROMPTS)}"] = TEXT
        await bus.publish(PromptsListChanged())
    for step in (0, 50, 100):
        if "logging" in params.name:
            await context.session.send_log_message("info", f"{step} %", None, context.request_id)
            await anyio.sleep(0.05)
        elif "progress" in params.name:
            await context.session.report_progress(step, 100)
            await anyio.sleep(0.05)
    return question(params, ROUNDS.get(params.name, [])) or types.CallToolResult(
        content=CONTENT.get(params.name, [{"type": "text", "text": "Hello, Alice! state-ok"}]),
        is_error="error" in params.name,
    )


async def list_prompts(context, params):
    return types.ListPromptsResult(prompts=[types.Prompt(name=n, description=n) for n in PROMPTS])


async def get_prompt(context, params):
    rounds = [{"user_context": form(context=STRING)}] if params.name.startswith(ASKS) else []
    content = PROMPTS[params.name] or {"type": "text", "text": json.dumps(params.arguments)}
    messages = [types.PromptMessage(role="user", content=content)]
    return question(params, rounds) or types.GetPromptResult(messages=messages)


async def list_resources(context, params):
    names = ["static-text", "static-binary", "watched-resource"]
    resources = [types.Resource(uri=f"test://{n}", name=n, description=n) for n in names]
    return types.ListResourcesResult(resources=resources)


async def list_templates(context, params):
    template = types.ResourceTemplate(name="data", uri_template="test://template/{id}/data")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(context, params):
    body = {"blob": "AAAA"} if "binary" in params.uri else {"text": params.uri}
    return types.ReadResourceResult(contents=[{"uri": params.uri, "mimeType": "a/b", **body}])


async def complete(context, params):
    return types.CompleteResult(completion=types.Completion(values=["paris"]))


async def main():
    server = Server(
        "fixture",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_completion=complete,
        on_subscriptions_listen=ListenHandler(bus),
    )
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
