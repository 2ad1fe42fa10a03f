"""Works out a move or its undoing in full, before any file is touched."""

import hashlib
import json
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from palette.files import comments_in, parse_jsonc, problems, read_document, reading, write_text
from palette.folders import config_folder
from palette.mcp.config import Origin, read_entry
from palette.mcp.rules import Config, claude_project, is_approved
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
    keys: list[str]
    """The way to the table of servers."""
    project: Path | None
    servers_file: Path
    name: str = GATEWAY
    """Of the gateway's entry."""
    servers: dict[str, Any] = field(default_factory=dict)
    """The entries behind the gateway."""
    new_text: str = ""
    moved: list[str] = field(default_factory=list)
    unapproved: list[str] = field(default_factory=list)
    """The moved servers that came with the project, and that the user has never allowed."""
    entry: dict[str, Any] | None = None
    """The gateway's, or None if it is to go."""
    warnings: list[str] = field(default_factory=list)
    has_moved: bool = False
    """Whether the config was somewhere else at the last run."""

    @property
    def backup(self) -> Path:
        return self.servers_file.with_name(f"{self.servers_file.stem}-{self.file.name}.backup")

    def apply(self) -> None:
        """Write the files, in an order that never loses a server. Raises ValueError."""
        if self.entry is None:
            write_text(self.file, self.new_text)
            self.servers_file.unlink()
            self.backup.unlink(missing_ok=True)
            return
        with reading(self.servers_file.parent):
            self.servers_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.backup.exists():
            write_text(self.backup, self.old_text, mode=0o600)
        origin = Origin(
            version=1, client=self.client, file=self.file, project=self.project, name=self.name
        )
        stored = {"palette": origin.model_dump(mode="json"), "servers": self.servers}
        write_text(self.servers_file, f"{json.dumps(stored, indent=2, default=str)}\n", mode=0o600)
        write_text(self.file, self.new_text)


def servers_files() -> list[Path]:
    return sorted((config_folder() / "servers").glob("*.json"))


def plan_move(client: str, file: Path | None) -> Plan:
    """Plan to move a client's servers behind the gateway. Raises ValueError."""
    plans = _read(client, file)
    plan = next((each for each in plans if each.servers or _servers_in(each)), plans[0])
    for other in plans:
        if other is not plan and _servers_in(other) and not other.servers:
            plan.warnings.append(_more_servers(other, plans))
    if not plan.servers:
        plan.name = _free_name(plan)
    present, source = _servers_in(plan), Config(client, plan.document, plan.file)
    if plan.name in present and str(plan.servers_file) not in _arguments_of(present[plan.name]):
        raise ValueError(
            f"{plan.file} has a server named {plan.name!r} already. Rename or remove it."
        )
    match plan.document:
        case {"mcp": {"allowed": [_, *_] as allowed}} if plan.name not in allowed:
            raise ValueError(
                f"{plan.file}: `mcp.allowed` would block the gateway. Add {plan.name!r} to it."
            )
    variables: list[str] = []
    for name, fields in (plan.servers | present).items():
        if name == plan.name:
            continue
        try:
            entry = read_entry(name, fields, source)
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
            if plan.servers.get(name, fields) != fields:
                plan.warnings.append(
                    f"{name} replaces the server of that name that was moved before."
                )
            if client == "claude-code" and plan.file.name == ".mcp.json":
                plan.unapproved += [] if is_approved(name, source) else [name]
            plan.servers[name] = fields
            plan.moved.append(name)
            standing = [f"the key `{key}`" for key in _STANDING_APPROVALS if fields.get(key)]
            if lost := [*entry.unhonoured, *standing]:
                plan.warnings.append(
                    f"For {name}, the client can no longer apply {'; '.join(lost)}."
                )
    if not plan.servers:
        raise ValueError(" ".join([f"{plan.file} has no server to move.", *plan.warnings]))
    if plan.moved and plan.project and plan.file.is_relative_to(plan.project):
        plan.warnings.append(
            f"{plan.file.name} will hold your own paths. If it is shared, do not commit that."
        )
    entry_now = gateway_entry(client, plan.servers_file, sorted(set(variables)))
    plan.entry, plan.new_text = _merged(present.get(plan.name, {}), entry_now), plan.old_text
    if plan.moved or not _program_exists(present.get(plan.name, {})):
        plan.new_text = _edited(plan, [*plan.moved, plan.name], {plan.name: plan.entry})
    return plan


def plan_undo(client: str, file: Path | None) -> Plan:
    """Plan to move the servers back. Raises ValueError if it cannot be done."""
    plans = _read(client, file)
    plan = next((each for each in plans if each.servers), plans[0])
    if not plan.servers:
        raise ValueError(f"There is nothing to undo: `palette setup` has not changed {plan.file}.")
    present = _servers_in(plan)
    if twice := [name for name, each in plan.servers.items() if present.get(name, each) != each]:
        raise ValueError(
            f"{plan.file} and {plan.servers_file} both have {twice[0]!r}. Rename or remove one."
        )
    back = {name: each for name, each in plan.servers.items() if name not in present}
    plan.moved, plan.new_text = [*back], _edited(plan, [plan.name], back)
    # The backup is exact, but must not take back what the user has changed since.
    if plan.backup.exists():
        with reading(plan.backup):
            original = plan.backup.read_bytes().decode()
            same_data = _parse(plan.file, original) == _parse(plan.file, plan.new_text)
            if same_data and _same_comments(plan.file, original, plan.new_text):
                plan.new_text = original
    return plan


def _read(client: str, file: Path | None) -> list[Plan]:
    """Return an empty plan for each table of servers that the client reads, the project's first."""
    if client not in CLIENTS:
        raise ValueError(f"{client!r} is no client that we know. Use one of: {', '.join(CLIENTS)}.")
    choices = [file.expanduser()] if file else CLIENTS[client].files()
    plans = []
    for path in dict.fromkeys(each.absolute() for each in choices if file or each.is_file()):
        document = read_document(path)
        for keys, project in _tables(client, path, document):
            key = hashlib.sha256(ascii([str(path), *keys]).encode()).hexdigest()[:8]
            servers_file = config_folder() / "servers" / f"{client}-{key}.json"
            text = path.read_bytes().decode()
            plans.append(plan := Plan(client, path, text, document, keys, project, servers_file))
            _load_earlier_run(plan)
    if not plans:
        raise ValueError(
            f"Found none of {', '.join(map(str, choices))}. Name the config with --file."
        )
    return plans


def _more_servers(other: Plan, plans: list[Plan]) -> str:
    is_shadowed = not other.project and any(
        each.project and each.file == other.file and (each.servers or _servers_in(each))
        for each in plans
    )
    whose = "for this project" if other.project else "for all projects"
    how = "in a folder that has none of its own" if is_shadowed else f"with --file {other.file}"
    return f"{other.file} has more servers, {whose}. To move them, run this {how}."


def _tables(client: str, path: Path, document: Any) -> Iterator[tuple[list[str], Path | None]]:
    """Yield the keys that lead to each table of servers, and the project that it is for."""
    key, project = CLIENTS[client].key, None
    if path not in CLIENTS[client].files():  # only the user's files have full paths there
        project = path.parent.parent if path.parent.name.startswith(".") else path.parent
    match document:
        case {"mcp": {"servers": {}}}:
            yield ["mcp", "servers"], project
            return
        case {"projects": {**projects}} if client == "claude-code":
            if (here := claude_project(document)) in projects:
                yield ["projects", here, key], Path(here)
    yield [key], project


def _stored(file: Path) -> tuple[Origin, dict[str, Any]]:
    document = read_document(file)
    with reading(file):
        match document:
            case {"palette": origin, "servers": dict(servers)}:
                return Origin.model_validate(origin), servers
        raise ValueError("it needs `palette` and `servers`, as `palette setup` wrote them.")


def _load_earlier_run(plan: Plan) -> None:
    """Add what an earlier run stored to the plan, even if the project has been renamed since."""
    words = [word for entry in _servers_in(plan).values() for word in _arguments_of(entry)]
    for file in (file for file in servers_files() if str(file) in words):
        origin, _ = _stored(file)
        if not origin.file.exists() or origin.file.samefile(plan.file):
            plan.servers_file, plan.has_moved = file, not origin.file.exists()
    if plan.servers_file.exists():
        origin, plan.servers = _stored(plan.servers_file)
        # The user may have renamed the entry, which must never move behind itself.
        ours = (
            n for n, e in _servers_in(plan).items() if str(plan.servers_file) in _arguments_of(e)
        )
        plan.name = next(ours, origin.name)


def _free_name(plan: Plan) -> str:
    """Pick the entry's name. A project's entry would hide the user's if both had the same."""
    taken = set()
    for file in servers_files():
        with suppress(ValueError):
            other, _ = _stored(file)
            meet = None in (other.project, plan.project) or other.project == plan.project
            if other.client == plan.client and meet:
                taken.add(other.name)
    names = (f"{GATEWAY}-{number}" if number > 1 else GATEWAY for number in count(1))
    return next(name for name in names if name not in taken)


def _servers_in(plan: Plan) -> dict[str, Any]:
    table = plan.document
    for key in plan.keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _edited(plan: Plan, remove: list[str], add: Mapping[str, Any]) -> str:
    """Return the config's new text, after checking that it parses to exactly the intended data."""
    table = expected = deepcopy(plan.document)
    for key in plan.keys:
        table = table.setdefault(key, {}) if isinstance(table, dict) else None
    if not isinstance(table, dict):
        raise ValueError(f"{plan.file}: `{plan.keys[-1]}` must hold servers by name.")
    for name in remove:
        table.pop(name, None)
    table.update(add)
    edit = edit_toml if _is_toml(plan.file) else edit_json
    mark = "\ufeff" * plan.old_text.startswith("\ufeff")
    try:
        text = edit(plan.old_text.removeprefix(mark), plan.keys, remove, add)
        if _parse(plan.file, text) == expected:
            return mark + text
    except ValueError:
        pass
    raise ValueError(f"{plan.file}: cannot edit it safely. Give each server a table of its own.")


def _is_toml(file: Path) -> bool:
    return file.suffix.lower() == ".toml"


def _parse(file: Path, text: str) -> Any:
    parse = tomllib.loads if _is_toml(file) else parse_jsonc
    return parse(text.removeprefix("\ufeff"))


def _same_comments(file: Path, original: str, text: str) -> bool:
    if not _is_toml(file):
        old, new = (sorted(map(str.strip, comments_in(each))) for each in (original, text))
        return old == new
    old, new = (sorted(re.findall(r"(?m)^[ \t]*(#[^\r\n]*)", each)) for each in (original, text))
    # A comment beside a moved server's key went with it, so only new ones count.
    return old == new and all(each in original for each in re.findall(r"#[^\r\n]*", text))


def _program_exists(entry: dict[str, Any]) -> bool:
    """Whether its program is still there. A virtual environment may have gone."""
    match entry.get("command"):
        case str(program) | [str(program), *_]:
            return "{" in program or shutil.which(program) is not None
    return False


def _arguments_of(entry: Any) -> list[Any]:
    values = entry.values() if isinstance(entry, dict) else ()
    return [word for value in values if isinstance(value, list) for word in value]


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Merge the gateway's entries: the user's changes stay, and new variables are added."""
    merged = new | old
    if not _program_exists(old):
        merged |= {key: new[key] for key in ("command", "args") if key in new}
    for key in ("env", "environment"):
        if key in new:
            merged[key] = new[key] | old.get(key, {})
    if "env_vars" in new:
        merged["env_vars"] = sorted({*new["env_vars"], *old.get("env_vars", ())})
    return merged
