"""Works out a move or its undoing in full, before any file is touched."""

import hashlib
import json
import tomllib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from palette.files import comments_in, parse_jsonc, problems, read_document, reading, write_text
from palette.mcp.config import Origin, Source
from palette.mcp.folders import config_folder
from palette.mcp.setup.clients import CLIENTS, gateway_entry
from palette.mcp.setup.editing import edit_json, edit_toml

GATEWAY = "palette"

_STANDING_APPROVALS = ("trust", "alwaysAllow", "autoApprove")
_APPROVAL_RULES = ("tools", "default_tools_approval_mode")


@dataclass
class Plan:
    """What to do to one config.

    The moved servers and the backup may hold secrets, so they are the user's alone, and are kept
    outside any project.
    """

    client: str
    file: Path
    old_text: str
    document: Any
    servers: dict[str, Any] = field(default_factory=dict)
    """The entries behind the gateway."""
    new_text: str = ""
    moved: list[str] = field(default_factory=list)
    entry: dict[str, Any] | None = None
    """The gateway's, or None if it is to go."""
    warnings: list[str] = field(default_factory=list)

    @property
    def servers_file(self) -> Path:
        key = hashlib.sha256(bytes(self.file)).hexdigest()[:8]
        return config_folder() / "servers" / f"{self.client}-{key}.json"

    @property
    def backup(self) -> Path:
        return self.servers_file.with_name(f"{self.servers_file.stem}-{self.file.name}.backup")

    def apply(self) -> None:
        """At no moment is a server in neither file. Raises ValueError."""
        if self.entry is None:
            write_text(self.file, self.new_text)
            self.servers_file.unlink()
            self.backup.unlink(missing_ok=True)
            return
        with reading(self.servers_file.parent):
            self.servers_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.backup.exists():
            write_text(self.backup, self.old_text, mode=0o600)
        origin = Origin(version=1, client=self.client, file=self.file).model_dump(mode="json")
        stored = json.dumps({"palette": origin, "servers": self.servers}, indent=2, default=str)
        write_text(self.servers_file, f"{stored}\n", mode=0o600)
        write_text(self.file, self.new_text)


def servers_files() -> list[Path]:
    return sorted((config_folder() / "servers").glob("*.json"))


def plan_move(client: str, file: Path | None) -> Plan:
    """Raises ValueError."""
    plan = _read(client, file)
    present, source = _servers_in(plan), Source(client, plan.document, plan.file)
    if GATEWAY in present and str(plan.servers_file) not in _words(present[GATEWAY]):
        raise ValueError(
            f"{plan.file} has a server named {GATEWAY!r} already. Rename or remove it."
        )
    allowed = plan.document.get("mcp", {}).get("allowed") if client == "gemini" else None
    if allowed and GATEWAY not in allowed:
        raise ValueError(
            f"{plan.file}: `mcp.allowed` would block the gateway. Add {GATEWAY!r} to it."
        )
    variables: list[str] = []
    for name, fields in (plan.servers | present).items():
        if name == GATEWAY:
            continue
        try:
            entry = source.read(name, fields)
            keys = (
                [key for key in entry.unknown_keys if key not in _APPROVAL_RULES] if entry else []
            )
            obstacle = f"the gateway cannot apply `{keys[0]}`" if keys else ""
        except ValidationError as error:
            entry, obstacle = None, problems(error).removeprefix("top level: ")
        if name in present and (obstacle or not entry):
            plan.warnings.append(f"{name} stays where it is: {obstacle or 'it is switched off'}.")
            continue
        variables += entry.variable_names if entry else []
        if entry and name in present:
            plan.servers[name] = fields
            plan.moved.append(name)
            standing = [f"the key `{key}`" for key in _STANDING_APPROVALS if fields.get(key)]
            if lost := [*entry.unhonoured, *standing]:
                plan.warnings.append(
                    f"For {name}, the client can no longer apply {'; '.join(lost)}."
                )
    if not plan.servers:
        raise ValueError(" ".join([f"{plan.file} has no server to move.", *plan.warnings]))
    plan.entry = gateway_entry(client, plan.servers_file, sorted(set(variables)))
    plan.new_text = plan.old_text
    if plan.moved or GATEWAY not in present:
        plan.entry = _merged(present.get(GATEWAY, {}), plan.entry)
        plan.new_text = _edited(plan, [*plan.moved, GATEWAY], {GATEWAY: plan.entry})
    return plan


def plan_undo(client: str, file: Path | None) -> Plan:
    """Raises ValueError."""
    plan = _read(client, file)
    if not plan.servers:
        raise ValueError(f"There is nothing to undo: `palette setup` has not changed {plan.file}.")
    back = {name: each for name, each in plan.servers.items() if name not in _servers_in(plan)}
    plan.moved, plan.new_text = [*back], _edited(plan, [GATEWAY], back)
    # The backup is exact, but must not take back what the user has changed since.
    if plan.backup.exists():
        with reading(plan.backup):
            original = plan.backup.read_bytes().decode()
            same_comments = _comments(original) == _comments(plan.new_text)
            if _parse(plan.file, original) == _parse(plan.file, plan.new_text) and same_comments:
                plan.new_text = original
    return plan


def _read(client: str, file: Path | None) -> Plan:
    if client not in CLIENTS:
        raise ValueError(f"{client!r} is no client that we know. Use one of: {', '.join(CLIENTS)}.")
    choices = [file] if file else CLIENTS[client].files()
    plans = []
    for path in (each.absolute() for each in choices if file or each.is_file()):
        document = read_document(path)
        plans.append(plan := Plan(client, path, path.read_bytes().decode(), document))
        if plan.servers_file.exists():
            stored = read_document(plan.servers_file)
            with reading(plan.servers_file):
                Origin.model_validate(stored.get("palette"))
            plan.servers = stored["servers"]
    if not plans:
        raise ValueError(
            f"Found none of {', '.join(map(str, choices))}. Name the config with --file."
        )
    return next((plan for plan in plans if _servers_in(plan)), plans[0])


def _keys(plan: Plan) -> list[str]:
    """The way to the table of servers."""
    key = CLIENTS[plan.client].key
    match plan.document:
        case {"mcp": {"servers": {}}}:
            return ["mcp", "servers"]
        case {"projects": {**projects}} if plan.client == "claude-code" and not plan.document.get(
            key
        ):
            project = projects.get(here := str(Path.cwd()))
            if isinstance(project, dict) and project.get(key):
                return ["projects", here, key]
    return [key]


def _servers_in(plan: Plan, document: Any = None) -> dict[str, Any]:
    table = plan.document if document is None else document
    for key in _keys(plan):
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _edited(plan: Plan, remove: list[str], add: Mapping[str, Any]) -> str:
    """The new text, once it is seen to hold exactly what it should."""
    servers = _servers_in(plan, expected := deepcopy(plan.document))
    for name in remove:
        servers.pop(name, None)
    servers.update(add)
    edit = edit_toml if plan.file.suffix == ".toml" else edit_json
    mark = "\ufeff" * plan.old_text.startswith("\ufeff")
    try:
        text = edit(plan.old_text.removeprefix(mark), _keys(plan), remove, add)
        if _parse(plan.file, text) == expected:
            return mark + text
    except (ValueError, StopIteration):
        pass
    raise ValueError(f"{plan.file}: cannot edit it safely. Give each server a table of its own.")


def _parse(file: Path, text: str) -> Any:
    return (tomllib.loads if file.suffix == ".toml" else parse_jsonc)(text.removeprefix("\ufeff"))


def _comments(text: str) -> list[str]:
    marked = [line.strip() for line in text.splitlines() if line.lstrip().startswith("#")]
    return sorted(marked or [each.strip() for each in comments_in(text)])


def _words(entry: Any) -> list[Any]:
    values = entry.values() if isinstance(entry, dict) else ()
    return [word for value in values if isinstance(value, list) for word in value]


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The user's changes to the gateway's entry stay, and new servers' variables join them."""
    merged = new | old
    for key in ("env", "environment"):
        if key in new:
            merged[key] = new[key] | old.get(key, {})
    if "env_vars" in new:
        merged["env_vars"] = sorted({*new["env_vars"], *old.get("env_vars", ())})
    return merged
