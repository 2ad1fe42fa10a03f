"""Traces each tool call as an OpenTelemetry span, following the GenAI semantic conventions."""

from pydantic_core import to_json

from palette.extras import needs
from palette.manager import SearchOutcome, SearchResult
from palette.runtime import (
    MAX_NAME_CHARS,
    Handle,
    Proceed,
    ToolCall,
    ToolResult,
    ToolRuntime,
    agent_name,
)
from palette.version import __version__

with needs("otel"):
    from opentelemetry import trace

__all__ = ["instrument"]


def instrument(
    runtime: ToolRuntime,
    tracer_provider: trace.TracerProvider | None = None,
    *,
    capture_content: bool = False,
) -> Handle:
    """Trace every call of `runtime` as a span named `execute_tool <name>`.

    Args:
        runtime: The runtime.
        tracer_provider: By default, OpenTelemetry's global one.
        capture_content: Also record arguments, results and exceptions, which may hold secrets.

    Returns:
        A handle that stops the tracing.
    """
    tracer = trace.get_tracer("palette", __version__, tracer_provider)

    async def traced(call: ToolCall, proceed: Proceed) -> ToolResult:
        name = str(call.name)[:MAX_NAME_CHARS]
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        if call.agent:
            attributes["gen_ai.agent.name"] = lasting_name = agent_name(call.agent.id)
            if lasting_name == call.agent.id:  # the conventions want no id that changes at each run
                attributes["gen_ai.agent.id"] = call.agent.id
        if capture_content:
            attributes["gen_ai.tool.call.arguments"] = to_json(call.arguments).decode()
        with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes) as span:
            result = await proceed(call)
            if isinstance(result, SearchOutcome):
                span.set_attributes(_search_attributes(result.found))
            if result.pending:  # waiting for approval is not an error
                span.set_attribute("palette.pending", True)
            elif result.error_code:
                span.set_attribute("error.type", result.error_code)
                span.set_status(trace.StatusCode.ERROR, result.text if capture_content else None)
                if capture_content and result.exception:
                    span.record_exception(result.exception)
            elif capture_content:
                span.set_attribute("gen_ai.tool.call.result", result.text)
            return result

    return runtime.around(traced)


def _search_attributes(found: SearchResult) -> dict[str, int]:
    return {
        "palette.search.matches": len(found.matches),
        "palette.search.loaded": len(found.newly_unlocked),
        "palette.search.listed": len(found.related),
        "palette.search.already_loaded": len(found.already_loaded),
    }
