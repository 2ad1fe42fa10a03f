"""Finds the rules in hooks. Most clients use Claude Code's format: by event, with a matcher."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from palette.mcp_apps.mentions import Mention, list_at, mentions_in, value_at, without

_BEFORE_CALL = {"pretooluse", "permissionrequest", "beforetool", "beforemcpexecution"}
_AFTER_CALL = {
    "posttooluse",
    "posttoolusefailure",
    "permissiondenied",
    "aftertool",
    "aftermcpexecution",
}
_MATCH_A_SERVER = {"elicitation", "elicitationresult"}


def hook_rules(file: Path, document: Any) -> Iterator[Mention]:
    """Yield the mentions of tools and servers in a document's hooks."""
    hooks = value_at(document, "hooks")
    for table in hooks if isinstance(hooks, list) else [hooks]:  # a manifest may list several
        events = value_at(table, "hooks") or table
        for event in events if isinstance(events, Mapping) else ():
            for hook in list_at(events, event):
                yield from _rules_of(file, str(event), hook)


def _rules_of(file: Path, event: str, hook: Any) -> Iterator[Mention]:
    keys, handlers = ("hooks", event), list_at(hook, "hooks") or [hook]
    # A handler that calls a server's tool would not find that server after a move.
    for handler in handlers:
        yield from mentions_in(file, value_at(handler, "server"), *keys, "hooks", "server")
    if all(value_at(handler, "async") is True for handler in handlers):
        return  # the client does not wait for an async hook, so it cannot block a call
    matcher = Mention(file, (*keys, "matcher"), str(value_at(hook, "matcher") or "*"))
    if event.lower() in _BEFORE_CALL:
        fingerprint = hashlib.sha256(ascii(handlers).encode()).hexdigest()[:12]
        yield replace(matcher, kind="hook", fingerprint=fingerprint)
    elif event.lower() in _AFTER_CALL:
        yield matcher
    elif event.lower() in _MATCH_A_SERVER:
        yield replace(matcher, keys=(*keys, "server", "matcher"))
    # The hook's command or condition may name a tool.
    if event.lower() in _BEFORE_CALL | _AFTER_CALL:
        yield from mentions_in(file, without(hook, "matcher"), *keys)
