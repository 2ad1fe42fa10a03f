"""Tells from a reply's finish reason whether its calls may run."""

from palette.runtime import ToolResult

CUT_OFF = ToolResult.error("invalid_arguments", "The call was cut off, so it did not run.")
REFUSED = ToolResult.error("denied", "The reply was refused or filtered, so the call did not run.")

# Servers use many different finish reasons for a normal end, so only the abnormal ones are listed.
_CUT_OFF_REASONS = {
    *("length", "max_tokens", "max_output_tokens", "model_length", "incomplete", "abort", "error"),
    *("model_context_window_exceeded", "insufficient_system_resource", "malformed_function_call"),
    *("malformed_tool_use", "malformed_model_output"),
    *("schema_enforcement_failed", "server_timeout", "malformed_response", "continuation"),
}
_REFUSED_REASONS = {
    *("content_filter", "content_filtered", "refusal", "sensitive", "guardrail_intervened"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
    *("model_armor", "escalation", "language"),
}


def refusal_for(finish_reason: object, is_last: bool = True) -> ToolResult | None:
    """Return the error result for a call that must not run, or None if it may run.

    If the reply was refused or filtered, none of its calls may run. If it was cut off, only the
    last call may be incomplete, so only that call is stopped.
    """
    reason = str(getattr(finish_reason, "value", finish_reason)).lower()
    if reason in _REFUSED_REASONS:
        return REFUSED
    return CUT_OFF if is_last and reason in _CUT_OFF_REASONS else None
