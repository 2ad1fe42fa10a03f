"""What the user's options say of a tool, applied to the real name behind `tool_call`.

Claude Code cannot be shown a call under another name than the model gave. So each of the user's
hooks is registered once more, behind a translation, and Claude Code still runs them, times them
and merges their answers.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher

from palette.hosts import TOOL_CALL

Resolve = Callable[[Any], tuple[str, Any] | None]
"""From a hook's input to the real name and arguments, or None if Claude Code sees those itself."""

_TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionRequest")
_IS_LIST_OF_NAMES = re.compile(r"[\w\s,|-]+", re.ASCII).fullmatch


def is_listed(name: str, rules: Iterable[str]) -> bool:
    """Tell whether a list such as `disallowed_tools` has a tool, by name, server or pattern."""
    server = "__".join(name.split("__")[:2])
    return any(rule == server or fnmatchcase(name, rule) for rule in _each(rules))


def allows(options: ClaudeAgentOptions, name: str) -> bool:
    """Claude Code takes no pattern for an approval unless it names one server."""
    rules = [r for r in _each(options.allowed_tools) if re.fullmatch(r"mcp__[\w-]+?(__.*)?", r)]
    return is_listed(name, rules)


def forbids(options: ClaudeAgentOptions, name: str, agent_type: str | None) -> bool:
    definition = (options.agents or {}).get(agent_type or "")
    denied = [*options.disallowed_tools, *((definition and definition.disallowedTools) or ())]
    only = definition.tools if definition else None
    return is_listed(name, denied) or (only is not None and not is_listed(name, only))


def without_accidents(allowed: list[str], prefix: str) -> list[str]:
    """Drop each pattern that happens to fit `tool_call`, and so would approve every tool."""
    patterns = {rule for rule in _each(allowed) if "*" in rule and rule != f"{prefix}*"}
    accidents = {rule for rule in patterns if fnmatchcase(prefix + TOOL_CALL, rule)}
    return [rule for rule in _each(allowed) if rule not in accidents] if accidents else allowed


def translated_hooks(options: ClaudeAgentOptions, prefix: str, resolve: Resolve) -> dict[Any, Any]:
    """Return the user's hooks, so that each sees a call of ours once, and under its real name."""
    hooks: dict[Any, Any] = dict(options.hooks or {})
    for event in hooks.keys() & _TOOL_EVENTS:
        given: list[HookMatcher] = hooks[event]
        as_seen = [replace(m, hooks=[_unless_hidden(h, resolve) for h in m.hooks]) for m in given]
        as_real = [
            replace(
                m, matcher=f"^{prefix}", hooks=[_as_real(h, m.matcher, resolve) for h in m.hooks]
            )
            for m in given
        ]
        hooks[event] = [*as_seen, *as_real]
    return hooks


def as_called(input: Any, arguments: Any) -> Any:
    """Return edited arguments as the tool that the model called takes them."""
    is_wrapped = input["tool_name"].endswith(f"__{TOOL_CALL}")
    return {**input["tool_input"], "arguments": arguments} if is_wrapped else arguments


def _unless_hidden(hook: Any, resolve: Resolve) -> Any:
    async def run(input: Any, id: str | None, context: Any) -> Any:
        return {} if resolve(input) else await hook(input, id, context)

    return run


def _as_real(hook: Any, matcher: str | None, resolve: Resolve) -> Any:
    async def run(input: Any, id: str | None, context: Any) -> Any:
        if (real := resolve(input)) is None or not _matches(matcher, real[0]):
            return {}
        answer = await hook({**input, "tool_name": real[0], "tool_input": real[1]}, id, context)
        if specific := (answer or {}).get("hookSpecificOutput"):
            specific = _for_the_call_as_made(specific, input)
            if isinstance(specific.get("decision"), dict):
                specific["decision"] = _for_the_call_as_made(specific["decision"], input)
            return {**answer, "hookSpecificOutput": specific}
        return answer

    return run


def _for_the_call_as_made(answer: dict[str, Any], input: Any) -> dict[str, Any]:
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


def _each(rules: Iterable[str]) -> list[str]:
    """The SDK joins a list with commas, so an item may be several rules."""
    return [rule.strip() for each in rules for rule in re.split(r",(?![^(]*\))", each)]
