"""Gemini CLI."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palette.clients.client import Client, Table, plain_entry
from palette.clients.mentions import (
    Kind,
    Mention,
    hooks_before,
    list_at,
    mentions_at,
    mentions_in,
    plain,
    table_at,
    value_at,
)
from palette.clients.place import Place, files_in

_NOT_A_SECRET = "(?!.*(TOKEN|SECRET|PASSW|KEY|AUTH|CREDENTIAL|CREDS|PRIVATE|CERT)).*"
_OWN_KEYS = {"mcp", "tools", "excludeTools", "allowMCPServers", "excludeMCPServers"}
_TOOL_LISTS: dict[tuple[str, ...], Kind] = {
    ("tools", "exclude"): "denial",
    ("excludeTools",): "denial",
    ("tools", "confirmationRequired"): "rule",
}


def _home(place: Place) -> Path:
    return (place.path_in("GEMINI_CLI_HOME") or place.home) / ".gemini"


def _owns(path: Path, document: Any) -> bool:
    has_its_keys = path.name == "settings.json" or not _OWN_KEYS.isdisjoint(document)
    return path.parent.name == ".gemini" or ("mcpServers" in document and has_its_keys)


def _spellings(server: str, tool: str) -> list[str]:
    names = [f"mcp_{server}_{tool}", f"{server}__{tool}"]
    return [*names, *map(plain, names)]


def _rule_files(place: Place) -> Iterator[Path]:
    system = place.system_folder("gemini-cli", "GeminiCli", "C:/ProgramData/gemini-cli")
    folders = [system, _home(place), *(folder / ".gemini" for folder in place.projects)]
    settings = [
        place.path_in("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or system / "settings.json",
        place.path_in("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system / "system-defaults.json",
        *(folder / "settings.json" for folder in folders),
    ]
    yield from (*settings, _home(place) / "mcp-server-enablement.json")
    for pattern in ("policies/*.toml", "agents/*.md", "hooks/hooks.json", "gemini-extension.json"):
        yield from files_in([*folders, *files_in(folders, "extensions/*")], pattern)
    for file in settings:
        for key in ("policyPaths", "adminPolicyPaths"):
            for named in list_at(place.read(file), key):
                path = place.folder / Path(str(named)).expanduser()
                yield from [path] if path.suffix == ".toml" else files_in([path], "*.toml")


def _rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    if file.name == "mcp-server-enablement.json":
        off = [name for name in table_at(document) if not value_at(document, name, "enabled")]
        yield from mentions_in(file, off, "mcp", kind="denial")
    elif file.suffix == ".md":
        yield from mentions_in(file, document)
    for policy in list_at(document, "rule"):
        yield from _policy(file, policy)
    for keys, kind in _TOOL_LISTS.items():
        for name in map(str, list_at(document, *keys)):  # it may lack its server
            yield from mentions_in(file, [name, f"mcp_*_{name}"], *keys, kind=kind)
    yield from mentions_at(file, document, "mcp", "excluded", kind="denial")
    yield from mentions_at(file, document, "excludeMCPServers", kind="denial")
    yield from hooks_before(file, document, "BeforeTool")
    for key in ("hooks", "agents", "safety_checker"):
        yield from mentions_at(file, document, key)


def _policy(file: Path, policy: Any) -> Iterator[Mention]:
    decision, server = value_at(policy, "decision"), value_at(policy, "mcpName")
    if decision == "allow":
        return
    names = [*map(str, list_at(policy, "toolName") or ["*"])]
    if server:
        names = [name if name.startswith("mcp_") else f"mcp_{server}_{name}" for name in names]
    # A condition on a call's arguments or annotations would come out otherwise for `tool_call`.
    has_condition = not table_at(policy).keys().isdisjoint(("argsPattern", "toolAnnotations"))
    kind: Kind = "hook" if has_condition else "denial" if decision == "deny" else "rule"
    yield from mentions_in(file, names, "rule", kind=kind)


def _server_lists(file: Path, document: Any) -> list[list[Any]]:
    lists = list_at(document, "mcp", "allowed"), list_at(document, "allowMCPServers")
    return [*filter(None, lists)]


def _trust_file(place: Place) -> Path:
    return place.path_in("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or _home(place) / "trustedFolders.json"


def _trust(place: Place) -> Any:
    levels = table_at(place.read(_trust_file(place)))
    keys = (place.key_in(levels, folder) for folder in (place.folder, *place.folder.parents))
    return levels.get(next(filter(None, keys), ""))


def _distrust(place: Place, table: Table) -> list[Path]:
    """It starts no server there, not even the user's."""
    return [_trust_file(place)] if _trust(place) == "DO_NOT_TRUST" else []


CLIENT = Client(
    "gemini",
    owns=_owns,
    project_configs=[".gemini/settings.json"],
    user_configs=lambda place: [_home(place) / "settings.json"],
    spellings=_spellings,
    rule_files=_rule_files,
    rules_in=_rules_in,
    server_lists=_server_lists,
    distrust=_distrust,
    approves=lambda place, server: _trust(place) is not None,
    inherited=_NOT_A_SECRET,
    timeout_unit=0.001,
    variable="${NAME}",
    entry=plain_entry(),
)
