"""Applies the rules and hooks in the user's options to the real call behind `tool_call`.

Claude Code always sees a call under the name that the model used. So each of the user's hooks is
registered twice: once for ordinary calls, and once behind a function that substitutes the real name
and arguments. Claude Code still runs the hooks, applies their timeouts and merges their answers.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher

from palette.hosts import TOOL_CALL

Resolve = Callable[[Any], tuple[str, Any] | None]
"""Maps a hook's input to the real name and arguments, or to None if it has them already."""

_TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionRequest")
_IS_LIST_OF_NAMES = re.compile(r"[\w\s,|-]+", re.ASCII).fullmatch


def is_listed(name: str, rules: Iterable[str]) -> bool:
    """Tell whether a list such as `disallowed_tools` matches a tool by name, server or pattern."""
    server = "__".join(name.split("__")[:2])
    return any(rule == server or fnmatchcase(name, rule) for rule in _split_rules(rules))


def allows(options: ClaudeAgentOptions, name: str) -> bool:
    """Tell whether `allowed_tools` approves a tool.

    As in Claude Code, a pattern counts only if it names one MCP server.
    """
    rules = [
        r for r in _split_rules(options.allowed_tools) if re.fullmatch(r"mcp__[\w-]+?(__.*)?", r)
    ]
    return is_listed(name, rules)


def forbids(options: ClaudeAgentOptions, name: str, agent_type: str | None) -> bool:
    """Tell whether `disallowed_tools`, or the sub-agent's definition, excludes a tool."""
    definition = (options.agents or {}).get(agent_type or "")
    denied = [*options.disallowed_tools, *((definition and definition.disallowedTools) or ())]
    only = definition.tools if definition else None
    return is_listed(name, denied) or (only is not None and not is_listed(name, only))


def without_tool_call_patterns(allowed: list[str], prefix: str) -> list[str]:
    """Drop each pattern that happens to match `tool_call`, and so would approve every tool."""
    patterns = {rule for rule in _split_rules(allowed) if "*" in rule and rule != f"{prefix}*"}
    too_broad = {rule for rule in patterns if fnmatchcase(prefix + TOOL_CALL, rule)}
    return (
        [rule for rule in _split_rules(allowed) if rule not in too_broad] if too_broad else allowed
    )


def translated_hooks(options: ClaudeAgentOptions, prefix: str, resolve: Resolve) -> dict[Any, Any]:
    """Return the user's hooks, wrapped so that each sees a call once and under its real name."""
    hooks: dict[Any, Any] = dict(options.hooks or {})
    for event in hooks.keys() & _TOOL_EVENTS:
        given: list[HookMatcher] = hooks[event]
        as_seen = [
            replace(m, hooks=[_skipping_wrapped_calls(h, resolve) for h in m.hooks]) for m in given
        ]
        as_real = [
            replace(
                m,
                matcher=f"^{prefix}",
                hooks=[_with_real_call(h, m.matcher, resolve) for h in m.hooks],
            )
            for m in given
        ]
        hooks[event] = [*as_seen, *as_real]
    return hooks


def as_called(input: Any, arguments: Any) -> Any:
    """Return edited arguments in the form of the original call, which may be a `tool_call`."""
    is_wrapped = input["tool_name"].endswith(f"__{TOOL_CALL}")
    return {**input["tool_input"], "arguments": arguments} if is_wrapped else arguments


def _skipping_wrapped_calls(hook: Any, resolve: Resolve) -> Any:
    async def run(input: Any, id: str | None, context: Any) -> Any:
        return {} if resolve(input) else await hook(input, id, context)

    return run


def _with_real_call(hook: Any, matcher: str | None, resolve: Resolve) -> Any:
    async def run(input: Any, id: str | None, context: Any) -> Any:
        real = resolve(input)
        if real is None or not _matches(matcher, real[0]):
            return {}
        answer = await hook({**input, "tool_name": real[0], "tool_input": real[1]}, id, context)
        if specific := (answer or {}).get("hookSpecificOutput"):
            specific = _for_original_call(specific, input)
            if isinstance(specific.get("decision"), dict):
                specific["decision"] = _for_original_call(specific["decision"], input)
            return {**answer, "hookSpecificOutput": specific}
        return answer

    return run


def _for_original_call(answer: dict[str, Any], input: Any) -> dict[str, Any]:
    """Convert a hook's answer about the real call to an answer about the original call."""
    # A standing permission would be for `tool_call`, and so for every tool.
    answer = {key: value for key, value in answer.items() if key != "updatedPermissions"}
    if "updatedInput" in answer:
        answer["updatedInput"] = as_called(input, answer["updatedInput"])
    return answer


def _matches(matcher: str | None, name: str) -> bool:
    if not matcher or matcher == "*":
        return True
    if _IS_LIST_OF_NAMES(matcher):
        return name in re.split(r"[\s,|]+", matcher)
    return bool(re.search(matcher, name))


def _split_rules(rules: Iterable[str]) -> list[str]:
    """Return the single rules. The SDK joins the list with commas, so an item may hold several."""
    return [rule.strip() for each in rules for rule in re.split(r",(?![^(]*\))", each)]
