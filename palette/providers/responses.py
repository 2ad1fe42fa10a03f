"""OpenAI Responses: a client-executed `tool_search`, whose output holds the definitions."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from palette.manager import TOOL_SEARCH
from palette.providers.format import Format, Past
from palette.providers.replies import Json, as_sent, blocks, field, text_of
from palette.runtime import ImageContent, TextContent, Tool, ToolSchema
from palette.wire import Call, Outcome, text_or_blocks


class ResponsesTools(Format):
    """The list never changes. Each search sends the tools that it finds as they are then."""

    _providers = ("openai",)

    async def answer(self, reply: Any) -> list[Json]:
        if not isinstance(output := field(reply, "output"), list):
            raise ValueError("answer() takes the response that the Responses API returned.")
        items = [*map(as_sent, output)]
        asking = [item for item in items if _is_for_us(item)]
        outcomes = await self._run_all([*map(self._call, asking)])
        return [*items, *map(self._result, asking, outcomes)]

    def _call(self, item: Any) -> Call:
        name, namespace = field(item, "name") or TOOL_SEARCH, field(item, "namespace")
        # We send bare functions, which come back with their own name as their namespace.
        if namespace and namespace != name:
            tools = self._bridge.runtime.tools()
            meant = (t.name for t in tools if (t.group, t.short_name) == (namespace, name))
            name = next(meant, name)
        return Call(field(item, "call_id"), name, field(item, "arguments"))

    def _result(self, item: Json, outcome: Outcome) -> Json:
        if item["type"] == "function_call":
            output = text_or_blocks(outcome.result, _part)
            return {"type": "function_call_output", "call_id": item["call_id"], "output": output}
        schemas = self._bridge.declare(tool for tool in outcome.found if not self._carries(tool))
        return {
            "type": "tool_search_output",
            "call_id": item["call_id"],
            "execution": "client",
            "status": "completed",
            "tools": [
                self._render(schema) | {"defer_loading": True} for schema in schemas.values()
            ],
        }

    def _unlisted(self, found: Sequence[Tool]) -> Sequence[Tool]:
        return ()

    def _carries(self, tool: Tool) -> bool:
        return tool.name == TOOL_SEARCH or super()._carries(tool)

    def _first_list(self, requested: list[Tool]) -> dict[str, ToolSchema]:
        listed = self._bridge.declare(requested)
        if search := listed.get(TOOL_SEARCH):
            # The output has no place for text, so a preview could show nothing.
            search.parameters["properties"].pop("unlock", None)
        return listed

    def _render(self, schema: ToolSchema) -> Json:
        fields: Json = to_jsonable_python(schema)
        if schema.name == TOOL_SEARCH:
            del fields["name"]
            return {"type": "tool_search", "execution": "client", **fields}
        return {"type": "function", **fields, "strict": False}

    def _read(self, request: Mapping[str, Any]) -> Past:
        items = [] if isinstance(request["input"], str) else [*request["input"]]
        listed = [
            ToolSchema(**{"name": TOOL_SEARCH, "description": "", **tool})
            for tool in request["tools"]
            if tool["type"] in ("function", "tool_search")
        ]
        found = [tool for item in blocks(items, "tool_search_output") for tool in item["tools"]]
        prompts = [
            field(i, "content") for i in items if field(i, "role") in ("system", "developer")
        ]
        return Past(
            system="\n".join(map(text_of, (request.get("instructions"), *prompts))),
            listed=listed,
            loaded=[*(schema.name for schema in listed), *(tool["name"] for tool in found)],
            calls=[self._call(item) for item in items if _is_for_us(item)],
            results={
                item["call_id"]: text_of(item["output"])
                for item in blocks(items, "function_call_output")
            },
        )


def _is_for_us(item: Any) -> bool:
    if field(item, "type") == "tool_search_call":
        return bool(field(item, "execution") != "server")
    return bool(field(item, "type") == "function_call")


def _part(part: TextContent | ImageContent) -> Json:
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": f"data:{part.mime_type};base64,{part.data}"}
