"""Reads the approval requests and ledgers that earlier releases stored.

In place of a token, release 0.4 stored `questions`, `tenant` and `nonce`, and in a framework's
history a `seal`. Release 0.3 had `scopes` for `tenant`. Release 0.2 had only the four visible
fields. A request keeps the key under which its release would have spent it, as the host's store
may hold that key.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from palette.runtime.approvals.token import Token, digest
from palette.runtime.tenants import tenant_of

if TYPE_CHECKING:
    from palette.runtime.resolve import Resolver

Json = dict[str, Any]

_VISIBLE = ("id", "name", "arguments", "reason")
_REPLACED_BY_TOKEN = ("questions", "tenant", "scopes", "nonce", "seal")
_IS_RUN_ID = re.compile(r":run-[0-9a-f]{12}\Z").search


def upgraded_request(fields: Json) -> Json:
    """Return a request's fields in today's form. It gets a token only if it was stored whole."""
    current = {key: value for key, value in fields.items() if key not in _REPLACED_BY_TOKEN}
    has_tenant = fields.get("tenant") is not None or fields.get("scopes") is not None
    is_whole = has_tenant and fields.get("nonce") and fields.keys() >= {*_VISIBLE}
    return {"token": _token(fields), **current} if is_whole else current


def upgraded_ledger(stored: Mapping[str, Any]) -> Json:
    """Return the open calls of a turn or a record that has `asked`, `granted` and `started`."""
    asked = stored["asked"]
    by_key = asked if isinstance(asked, Mapping) else {each["id"]: each for each in asked}
    granted, started = stored.get("granted", ()), stored.get("started", ())
    return {
        key: {
            "request": {
                "pending": {**{each: fields[each] for each in _VISIBLE}, "token": _token(fields)},
                "answer": True if key in (*granted, *started) else None,
            },
            "started": key in started,
        }
        for key, fields in by_key.items()
    }


def earlier_tenant(release: str, resolver: "Resolver", tool: str) -> list[str]:
    """Return what an earlier release would have bound this agent's call of `tool` to."""
    agent, (_, scope) = resolver.agent, resolver.nearest(tool)
    if agent is None or release == "0.2":
        return []
    if release == "0.4":
        return [*filter(None, tenant_of(agent, tool))]
    owners = [each for each in agent.lineage() if each._scope and each._scope.tools]
    counted = [each for each in owners if each is not agent or each._scope is scope]
    return [each.id for each in counted if not each._is_run]


def _token(fields: Mapping[str, Any]) -> str:
    visible = {key: fields[key] for key in _VISIBLE}
    label, tenant, scopes = "", fields.get("tenant"), fields.get("scopes")
    if tenant is not None:
        release = "0.4"
    else:
        release = "0.2" if scopes is None else "0.3"
        tenant = [id for id in scopes or () if not _IS_RUN_ID(id)]
        shown = json.dumps(visible, ensure_ascii=False, separators=(",", ":"))
        label = _sha256(f"{shown}{scopes or ''}")[:12]
    questions = fields.get("questions") or []
    if not fields.get("seal"):
        questions = [*map(digest, [fields["reason"], *questions])]
    return Token(
        key=fields.get("nonce") or _sha256(json.dumps([*visible.values()], sort_keys=True))[:24],
        call_id=fields["id"],
        tool=fields["name"],
        arguments=fields.get("seal") or digest(fields["arguments"]),
        questions=tuple(questions),
        tenant=digest(tenant),
        release=release,
        label=label,
    ).encoded()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
