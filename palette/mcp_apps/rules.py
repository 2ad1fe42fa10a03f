"""Finds the rules of a client that may concern a server or a tool.

Behind the gateway, a client sees every call as a call of `tool_call`. A rule that matches both
`tool_call` and the real tool, such as "ask before any MCP tool", still applies. The gateway would
bypass any other rule, and any hook that inspects a call's name. So `setup` does not move a server
that such a rule may concern, and at each start the gateway withholds the servers and tools that
such a rule may concern. The user can waive a rule to let a server move anyway.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from palette.mcp_apps.client import Client, Table
from palette.mcp_apps.mentions import Mention, MentionIndex, list_at, table_at, value_at
from palette.mcp_apps.place import Place

_ANY_TOOL = "0any0tool0"
"""A name that no real tool has. A rule that matches it matches every tool of the server."""
_ASKING_MODES = ("prompt", "writes")
_GRANTING_KEYS = ("trust", "alwaysAllow", "autoApprove")
_APPROVED = {"approval_mode": "approve"}


class Rules:
    """The rules that affect one table of servers. Each method returns the matching rules.

    Args:
        client: The client whose rules they are.
        place: Where the client starts.
        table: Where the servers are defined, or were before they moved.
        gateway: The name of the gateway's entry, if the client has one for these servers.
        moved: The names of servers that are also defined elsewhere, by the file that defines them.
            An example is the servers behind another gateway.
        waived: The ids of the rules that the user has waived, by server.
    """

    def __init__(
        self,
        client: Client,
        place: Place,
        table: Table,
        gateway: str | None = None,
        moved: Mapping[Path, Collection[str]] = {},
        waived: Mapping[str, Collection[str]] = {},
    ) -> None:
        self._client, self._place, self._table = client, place, table
        self._gateway, self._moved, self._waived = gateway, moved, waived
        self._configs = client.configs(place) | {table.file: table.project}
        self._files = [*dict.fromkeys([*self._configs, *client.rule_files(place)])]
        mentions = [*client.mentions(self._files, place)]
        self._grants = [each for each in mentions if each.kind == "grant"]
        self._restrictions = [each for each in mentions if each.kind != "grant"]

    def on_server(self, name: str, fields: Any, merged: Collection[Path] = ()) -> list[Mention]:
        """Return the rules that may concern every tool of a server, which then must not start.

        Args:
            name: The server's name.
            fields: The server's entry.
            merged: The files whose definitions of the server are already merged into `fields`.
        """
        found = self._bypassed.that_may_mean(self._client.spellings(name, _ANY_TOOL))
        found += [m for m in self._bypassed.about_servers if self._means_server(m, name, fields)]
        command = " ".join(map(str, [*list_at(fields, "command"), *list_at(fields, "args")]))
        found += [m for m in self._restrictions if m.is_about_servers and m.text == command]
        found += [each for each in self._other_definitions(name) if each.file not in merged]
        found += self._allow_lists_without(name)
        if value_at(fields, "default_tools_approval_mode") in _ASKING_MODES:
            found.append(Mention(self._table.file, ("default_tools_approval_mode",), name))
        return [*self.distrust, *self._unless_waived(name, found)]

    def on_tool(self, server: str, fields: Any, tool: str) -> list[Mention]:
        """Return the rules that may concern one tool, which the gateway then must withhold."""
        spellings = self._client.spellings(server, tool)
        found = self._bypassed.that_may_mean(spellings)
        if table_at(fields, "tools", tool) not in ({}, _APPROVED):
            found.append(Mention(self._table.file, ("tools", server), tool))
        return self._unless_waived(server, found)

    def against_moving(
        self, name: str, fields: Any, tools: Iterable[str], merged: Collection[Path] = ()
    ) -> list[Mention]:
        """Return every rule that may concern a server or any of its tools.

        `tools` is empty if the server has not been started.
        """
        found = self.on_server(name, fields, merged)
        prefixes = self._prefixes(name)
        by_prefix = [each for each in self._bypassed.all if each.begins_with(prefixes)]
        found += self._unless_waived(name, by_prefix)
        for tool in (*table_at(fields, "tools"), *tools):
            found += self.on_tool(name, fields, tool)
        return [*dict.fromkeys(found)]

    def grants_that_end(self, name: str, fields: Any, tools: Iterable[str]) -> list[Mention]:
        """Return the grants that let a server's tools run without approval only until it moves."""
        spellings = [each for tool in tools for each in self._client.spellings(name, tool)]
        prefixes = self._prefixes(name)

        def concerns_server(grant: Mention) -> bool:
            names_a_tool = grant.begins_with(prefixes) or grant.may_mean(spellings)
            return names_a_tool or self._means_server(grant, name, fields)

        found = [g for g in self._grants if concerns_server(g) and not self._means_gateway(g)]
        keys: list[tuple[str, ...]] = [(key,) for key in _GRANTING_KEYS if value_at(fields, key)]
        keys += [("tools", tool) for tool, t in table_at(fields, "tools").items() if t == _APPROVED]
        if value_at(fields, "default_tools_approval_mode") == "approve":
            keys.append(("default_tools_approval_mode",))
        return [*found, *(Mention(self._table.file, (name, *key), "", "grant") for key in keys)]

    @cached_property
    def distrust(self) -> list[Mention]:
        """The settings that mark this folder as untrusted. They cannot be waived."""
        files = self._client.distrust(self._place, self._table)
        return [Mention(file, ("trust",), "") for file in files]

    @cached_property
    def against_gateway(self) -> list[Mention]:
        """The rules by which the client would block the gateway itself."""
        denials = [m for m in self._restrictions if m.kind == "denial" and self._means_gateway(m)]
        return [*denials, *self._allow_lists_without(self._gateway or "palette")]

    @cached_property
    def _bypassed(self) -> MentionIndex:
        """The rules that the gateway would bypass.

        A rule that also matches `tool_call` is left out, as the client still enforces it.
        """

        def is_still_enforced(rule: Mention) -> bool:
            # Without a gateway, no client receives the call, so nothing would enforce a denial.
            needs_real_call = rule.kind == "hook" or (rule.kind == "denial" and not self._gateway)
            return not needs_real_call and self._means_gateway(rule)

        return MentionIndex([each for each in self._restrictions if not is_still_enforced(each)])

    def _means_server(self, mention: Mention, name: str, fields: Any) -> bool:
        bare = [name, *map(str, list_at(fields, "url"))] if mention.is_about_servers else []
        return mention.may_mean([*self._client.spellings(name, _ANY_TOOL), *bare])

    def _means_gateway(self, mention: Mention) -> bool:
        gateway = self._gateway or "palette"
        bare = [gateway] if mention.is_about_servers else []
        return mention.may_mean([*self._client.spellings(gateway, "tool_call"), *bare])

    def _prefixes(self, server: str) -> tuple[str, ...]:
        """Return the prefixes with which the names of a server's tools start in rules."""
        spellings = self._client.spellings(server, "")
        return tuple(each for each in spellings if each.endswith(("_", ":", "/")))

    def _allow_lists_without(self, name: str) -> Iterator[Mention]:
        """Yield a mention for each allow-list of servers that lacks this server.

        Only names are matched. A list with command or URL entries counts as allowing no server.
        """
        for file in self._data_files:
            for allowed in self._client.server_lists(file, self._place.read(file)):
                if name not in allowed or not all(isinstance(each, str) for each in allowed):
                    yield Mention(file, ("allowed servers",), name)

    def _other_definitions(self, name: str) -> Iterator[Mention]:
        """Yield a mention for each other definition of a server with this name.

        The client may let either definition replace, limit or disable the other.
        """
        for file in filter(self._client.defines_servers, self._data_files):
            for table in self._client.tables(file, self._configs.get(file), self._place):
                entry = value_at(self._place.read(file), *table.keys, name)
                # Without a gateway's entry, the user picked this config explicitly. The same server
                # elsewhere in that file, or in their user-level config, is then no conflict.
                is_user_level = file in self._configs and not table.project
                is_passed_over = (file == self._table.file or is_user_level) and not self._gateway
                has_effect = entry not in (None, {"enabled": True})
                if has_effect and table != self._table and not is_passed_over:
                    yield Mention(file, table.keys, name)
        yield from (Mention(file, (), name) for file, names in self._moved.items() if name in names)

    @cached_property
    def _data_files(self) -> list[Path]:
        return [file for file in self._files if file.suffix != ".md"]

    def _unless_waived(self, server: str, found: list[Mention]) -> list[Mention]:
        return [each for each in found if not each.is_among(self._waived.get(server, ()))]
