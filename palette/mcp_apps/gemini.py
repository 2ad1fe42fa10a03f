"""Gemini CLI."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palette.mcp_apps.client import Client, Table, plain_entry
from palette.mcp_apps.documents import files_in
from palette.mcp_apps.hooks import hook_rules
from palette.mcp_apps.mentions import (
    Kind,
    Mention,
    list_at,
    mentions_at,
    mentions_in,
    provider_safe,
    table_at,
    value_at,
)
from palette.mcp_apps.place import Place
from palette.mcp_apps.plugins import files_at

_NOT_A_SECRET = "(?!.*(TOKEN|SECRET|PASSW|KEY|AUTH|CREDENTIAL|CREDS|PRIVATE|CERT)).*"
_OWN_KEYS = {"mcp", "tools", "excludeTools", "allowMCPServers", "excludeMCPServers"}
_TOOL_LISTS: dict[tuple[str, ...], Kind] = {
    ("tools", "exclude"): "denial",
    ("excludeTools",): "denial",
    ("tools", "confirmationRequired"): "rule",
    ("tools", "allowed"): "grant",
}


def _home(place: Place) -> Path:
    return (place.path_in("GEMINI_CLI_HOME") or place.home) / ".gemini"


def _owns(path: Path, document: Any) -> bool:
    has_its_keys = path.name == "settings.json" or not _OWN_KEYS.isdisjoint(document)
    return path.parent.name == ".gemini" or ("mcpServers" in document and has_its_keys)


def _spellings(server: str, tool: str) -> list[str]:
    names = [f"mcp_{server}_{tool}", f"{server}__{tool}"]
    return [*names, *map(provider_safe, names)]


def _rule_files(place: Place) -> Iterator[Path]:
    system = place.system_folder("gemini-cli", "GeminiCli", "C:/ProgramData/gemini-cli")
    folders = [system, _home(place), *(folder / ".gemini" for folder in place.projects)]
    settings = [
        place.path_in("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or system / "settings.json",
        place.path_in("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system / "system-defaults.json",
        *(folder / "settings.json" for folder in folders),
    ]
    yield from (*settings, _home(place) / "mcp-server-enablement.json")
    extensions = [*files_in([_home(place)], "extensions/*")]
    for record in files_in(extensions.copy(), ".gemini-extension-install.json"):
        if value_at(place.read(record), "type") == "link":  # its files stay where they are
            extensions += place.named(value_at(place.read(record), "source"))
    for pattern in ("policies/*.toml", "agents/*.md"):
        yield from files_in([*folders, *extensions], pattern)
    for pattern in ("hooks/hooks.json", "gemini-extension.json"):
        yield from files_in(extensions, pattern)
    for file in settings:
        for key in ("policyPaths", "adminPolicyPaths"):
            for path in list_at(place.read(file), key):
                yield from files_at(place.named(path), "*.toml")


def _rules_in(file: Path, document: Any, place: Place) -> Iterator[Mention]:
    if file.name == "mcp-server-enablement.json":
        off = [name for name in table_at(document) if not value_at(document, name, "enabled")]
        yield from mentions_in(file, off, "mcp", kind="denial")
    elif file.suffix == ".md":
        for key in ("tools", "mcpServers", "mcp_servers"):
            yield from mentions_at(file, document, key)
    for policy in list_at(document, "rule"):
        yield from _policy(file, policy)
    for keys, kind in _TOOL_LISTS.items():
        for name in map(str, list_at(document, *keys)):  # the name may omit its server
            yield from mentions_in(file, [name, f"mcp_*_{name}"], *keys, kind=kind)
    yield from mentions_at(file, document, "mcp", "excluded", kind="denial")
    yield from mentions_at(file, document, "excludeMCPServers", kind="denial")
    yield from mentions_at(file, document, "mcp", "allowed", kind="grant")
    yield from hook_rules(file, document)
    yield from mentions_at(file, document, "safety_checker")
    for name, agent in table_at(document, "agents", "overrides").items():
        for key in ("tools", "mcpServers"):
            yield from mentions_in(file, value_at(agent, key), "agents", "overrides", name, key)


def _policy(file: Path, policy: Any) -> Iterator[Mention]:
    decision, server = value_at(policy, "decision"), value_at(policy, "mcpName")
    names = [*map(str, list_at(policy, "toolName") or ["*"])]
    if server:
        names = [name if name.startswith("mcp_") else f"mcp_{server}_{name}" for name in names]
    # A condition on arguments or annotations gives a different answer for `tool_call`, so such a
    # policy needs the real call, as a hook does.
    has_condition = not table_at(policy).keys().isdisjoint(("argsPattern", "toolAnnotations"))
    kind: Kind = "denial" if decision == "deny" else "rule"
    if decision == "allow":
        kind = "grant"
    elif has_condition:
        kind = "hook"
    yield from mentions_in(file, names, "rule", kind=kind)


def _server_lists(file: Path, document: Any) -> list[list[Any]]:
    lists = list_at(document, "mcp", "allowed"), list_at(document, "allowMCPServers")
    return [*filter(None, lists)]


def _trust_file(place: Place) -> Path:
    return place.path_in("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or _home(place) / "trustedFolders.json"


def _trust(place: Place) -> Any:
    """Return the trust level of the nearest folder that has one, or None."""
    levels = table_at(place.read(_trust_file(place)))
    for folder in (place.folder, *place.folder.parents):
        if key := place.key_in(levels, folder):
            return levels[key]
    return levels.get("")


def _distrust(place: Place, table: Table) -> list[Path]:
    """Return the trust file if it distrusts the folder. Not even user-level servers then start."""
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
    known_projects=lambda place: table_at(place.read(_trust_file(place))),
    distrust=_distrust,
    approves=lambda place, server: _trust(place) is not None,
    inherited=_NOT_A_SECRET,
    timeout_unit=0.001,
    redirect_uri="http://localhost:{port}/oauth/callback",
    variable="${NAME}",
    entry=plain_entry(),
    timeout_setting=("timeout", 1000),
)
