"""Whether a client's rules may concern a server or a tool, which is then called ruled."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from palette.clients.client import Client, Table
from palette.clients.mentions import Mention, list_at, table_at, value_at
from palette.clients.place import Place

_ANY_TOOL = "0any0tool0"
_ASKS = ("prompt", "writes")


class Rules:
    """The rules that bear on one table of servers. Each question gives those that apply.

    Args:
        client: Whose they are.
        place: Where it starts.
        table: Where the servers are defined, or were before they moved.
        gateway: The name of the gateway's entry, if the client has one for these servers.
        moved: Further definitions of servers, such as those that have moved, by their file.
        waived: The ids of the rules that the user has waived, by server.

    Raises:
        ValueError: One of the client's files cannot be read.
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
        files = dict.fromkeys([*self._configs, *client.rule_files(place)])
        self._documents = {file: place.read(file) for file in files}
        self._mentions = [
            mention
            for file, document in self._documents.items()
            for mention in client.rules_in(file, document, place)
        ]

    def on_server(self, name: str, fields: Any) -> list[Mention]:
        """Those that may concern every tool of a server, which then must not even start."""
        spelt = self._client.spellings(name, _ANY_TOOL)
        bare = [name, *list_at(fields, "url")]
        found = [
            each
            for each in self._specific
            if each.may_mean(spelt) or (each.is_about_servers and each.may_mean(bare))
        ]
        command = " ".join(map(str, [*list_at(fields, "command"), *list_at(fields, "args")]))
        found += [each for each in self._mentions if each.is_about_servers and each.text == command]
        found += [*self._other_definitions(name), *self._lists_without(name)]
        if value_at(fields, "default_tools_approval_mode") in _ASKS:
            found.append(Mention(self._table.file, ("default_tools_approval_mode",), name))
        return [*self.distrust, *self._unless_waived(name, found)]

    def on_tool(self, server: str, fields: Any, tool: str) -> list[Mention]:
        spelt = self._client.spellings(server, tool)
        found = [each for each in self._specific if each.may_mean(spelt)]
        if table_at(fields, "tools", tool) not in ({}, {"approval_mode": "approve"}):
            found.append(Mention(self._table.file, ("tools", server), tool))
        return self._unless_waived(server, found)

    def against_moving(self, name: str, fields: Any, tools: Iterable[str]) -> list[Mention]:
        """Those for which a server stays with its client. `tools` may not be known yet."""
        spellings, tools = self._client.spellings, [_ANY_TOOL, *table_at(fields, "tools"), *tools]
        prefixes = tuple(each for each in spellings(name, "") if each.endswith((*"_:/",)))
        spelt = [each for tool in tools for each in spellings(name, tool)]
        found = [each for each in self._specific if each.begins_with(prefixes)]
        found += [each for each in self._mentions if each.kind == "hook" and each.may_mean(spelt)]
        found += [each for tool in tools for each in self.on_tool(name, fields, tool)]
        found = self._unless_waived(name, [*found, *self._against_gateway])
        return [*self.on_server(name, fields), *found]

    @cached_property
    def distrust(self) -> list[Mention]:
        """No waiver covers these."""
        return [
            Mention(file, ("trust",), "")
            for file in self._client.distrust(self._place, self._table)
        ]

    @cached_property
    def _specific(self) -> list[Mention]:
        """Those that the client does not apply to the gateway's `tool_call` all the same."""
        return [
            each
            for each in self._mentions
            if not self._means_gateway(each) or (each.kind == "denial" and not self._gateway)
        ]

    @cached_property
    def _against_gateway(self) -> list[Mention]:
        denials = [m for m in self._mentions if m.kind == "denial" and self._means_gateway(m)]
        return [*denials, *self._lists_without(self._gateway or "palette")]

    def _means_gateway(self, mention: Mention) -> bool:
        gateway = self._gateway or "palette"
        bare = [gateway] if mention.is_about_servers else []
        return mention.may_mean([*self._client.spellings(gateway, "tool_call"), *bare])

    def _lists_without(self, name: str) -> Iterator[Mention]:
        """A list that also goes by commands or URLs is beyond us, so it lacks every server."""
        for file, document in self._documents.items():
            for allowed in self._client.server_lists(file, document):
                if name not in allowed or not all(isinstance(each, str) for each in allowed):
                    yield Mention(file, ("allowed servers",), name)

    def _other_definitions(self, name: str) -> Iterator[Mention]:
        """One may replace, limit or switch off the other, or be hidden by it."""
        for file, document in self._documents.items():
            for table in self._client.tables(file, self._configs.get(file), self._place):
                entry = value_at(document, *table.keys, name)
                # Without a gateway, the user has chosen one config over their own.
                is_own = file == self._table.file or (file in self._configs and not table.project)
                is_chosen = is_own and not self._gateway
                if entry is not None and table != self._table and not is_chosen:
                    yield Mention(file, table.keys, name)
        yield from (Mention(file, (), name) for file, names in self._moved.items() if name in names)

    def _unless_waived(self, server: str, found: list[Mention]) -> list[Mention]:
        return [each for each in found if each.id not in self._waived.get(server, ())]
