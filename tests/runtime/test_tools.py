import datetime
import enum
import http.server
import threading
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from palette import ImageContent, TextContent, Tool, ToolCall, ToolResult, ToolRuntime
from tests.helpers import schema, sees, tool


class Size(enum.Enum):
    SMALL = "small"


class Guest(BaseModel):
    name: str
    arrives: datetime.date


def test_a_function_receives_real_python_values(runtime):
    received = []

    @runtime.tool
    def invite(guest: Guest, size: Size, seats: tuple[int, int] = (1, 2)) -> Guest:
        received.extend([guest, size, seats])
        return guest

    guest = {"name": "Ada", "arrives": "2030-01-02"}
    result = runtime.execute_sync("invite", {"guest": guest, "size": "small"})
    assert received == [Guest(**guest), Size.SMALL, (1, 2)]
    assert result.value == guest


def test_a_schema_comes_from_the_signature_and_the_docstring():
    def cut(json: str, call: ToolCall, width: Annotated[int, Field(gt=0)] = 5) -> str:
        """Cut text.

        Args:
            json: What to cut.
        """

    made = Tool.from_function(cut)
    assert (made.name, made.description) == ("cut", "Cut text.")
    assert made.parameters["properties"] == {
        "json": {"type": "string", "description": "What to cut."},
        "width": {"type": "integer", "default": 5, "exclusiveMinimum": 0},
    }
    assert made.parameters["required"] == ["json"]
    assert made.output_schema == {"type": "string"}


def test_a_value_that_only_pydantic_refuses_is_an_argument_error(runtime):
    @runtime.tool(name="on")
    async def on_day(day: datetime.date): ...

    assert runtime.execute_sync("on", {"day": "soon"}).error_code == "invalid_arguments"


def test_a_function_without_a_schema_is_refused_by_name():
    def spread(*values): ...

    with pytest.raises(ValueError, match=r"spread.*Give each parameter a name"):
        Tool.from_function(spread)


def test_a_duplicate_name_is_an_error_and_the_first_stays(runtime):
    with pytest.raises(ValueError, match="'read' is already registered"):
        runtime.register(tool("read", "Another."))
    assert runtime.get("read").description == "Read a file."


def test_a_disposed_handle_cannot_remove_a_later_tool_with_the_same_name(runtime):
    with runtime.register(tool("new")) as handle:
        assert runtime.get("new")
    assert runtime.get("new") is None
    runtime.register(tool("new"))
    handle.dispose()
    assert runtime.get("new")


def test_a_local_tool_shadows_a_global_for_its_agent_alone(runtime, family):
    parent, child, _ = family
    runtime.restrict(parent, deny=["bash"])
    runtime.register(tool("bash", handler=lambda call: "local"), parent)
    assert runtime.execute_sync("bash", {}, parent).value == "local"
    assert "bash" not in sees(runtime, child)
    assert runtime.execute_sync("bash").value == "ran bash"


def test_the_order_does_not_depend_on_registration():
    first, second = ToolRuntime(), ToolRuntime()
    for runtime, names in ((first, "bca"), (second, "abc")):
        for name in names:
            runtime.register(tool(name))
    assert sees(first) == sees(second) == ["a", "b", "c"]


def test_changing_a_schema_cannot_change_the_runtime():
    runtime, given = ToolRuntime(), schema(x={"type": "string"})
    runtime.register(tool("t", parameters=given))
    given["properties"]["x"]["type"] = "integer"
    runtime.schemas()[0].parameters["properties"].clear()
    assert runtime.schemas()[0].parameters == schema(x={"type": "string"})


@pytest.mark.parametrize("broken", [{"type": "any"}, {"$ref": "#/nowhere"}, {"pattern": "("}])
def test_a_broken_schema_does_not_affect_other_tools(runtime, broken):
    runtime.register(tool("odd", parameters=schema(x=broken)))
    result = runtime.execute_sync("odd", {"x": "1"})
    assert result.error_code == "failed"
    assert "'odd'" in result.text
    assert not runtime.execute_sync("read").is_error


def test_a_remote_ref_is_never_fetched(runtime):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/schema"
        runtime.register(tool("far", parameters=schema(x={"$ref": url})))
        assert runtime.execute_sync("far", {"x": 1}).is_error
        server.shutdown()
    assert asked == []


def test_a_result_has_a_value_text_and_content(runtime):
    image = ImageContent(data="AAAA", mime_type="image/png")
    shot = ToolResult(content=[TextContent(text="A cat."), image])
    runtime.register(tool("shot", handler=lambda call: shot))
    runtime.register(tool("set", handler=lambda call: {"ids": {1}, "ratio": float("nan")}))
    assert runtime.execute_sync("shot").text == "A cat."
    assert runtime.execute_sync("shot").content[1] == image
    assert runtime.execute_sync("set").text == '{"ids":[1],"ratio":null}'


def test_a_parameters_type_may_be_named_like_a_dependency_marker():
    class Security(BaseModel):
        isin: str

    def buy(security: Security) -> str:
        return security.isin

    assert "security" in Tool.from_function(buy).parameters["properties"]
