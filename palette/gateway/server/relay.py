"""Forwards what servers offer besides tools: prompts, resources and completions.

A prompt is renamed to `<server>__<prompt>`. A resource keeps its URI, so that links to it work. If
that URI would lead to another server, it is qualified as `palette://<server>/<uri>`.
"""

from collections.abc import Awaitable, Callable, Iterator
from copy import deepcopy
from typing import Any
from urllib.parse import quote, unquote

import mcp_types as types
from mcp import MCPError

from palette.mcp.client.connection import Connection
from palette.mcp.client.servers import Servers
from palette.mcp.client.upstream import Unavailable, Upstream
from palette.mcp.results import end_to_end
from palette.runtime import Tool

_LINKS_KEPT = 10_000
_QUALIFIED = "palette://"


class Relay:
    """Routes each request for a prompt or resource to the server that owns it."""

    def __init__(self, servers: Servers) -> None:
        self._upstreams = servers.upstreams
        self._links: dict[str, str] = {}
        self._subscribed: dict[tuple[str, str], str] = {}

    def route_links(self, server: str, content: list[Any]) -> None:
        """Make the resource links in a result lead back to the server that returned them.

        That server need not list those resources, and another server may list the same URIs.
        """
        for block in content:
            link = getattr(block, "resource", block)
            if uri := getattr(link, "uri", None):
                link.uri = self._routed(server, uri)

    def tool_meta(self, tool: Tool) -> dict[str, Any]:
        """Return a tool's `_meta` from its server, with any widget URI routed to that server."""
        if (upstream := self._upstreams.get(tool.group or "")) is None:
            return {}
        name = tool.name.removeprefix(f"mcp__{upstream.name}__")
        meta = deepcopy(next((t.meta or {} for t in upstream.offer.tools if t.name == name), {}))
        for holder, key in ((meta.get("ui"), "resourceUri"), (meta, "ui/resourceUri")):
            if isinstance(holder, dict) and isinstance(holder.get(key), str):
                holder[key] = self._routed(upstream.name, holder[key])
        return meta

    def _routed(self, server: str, uri: str) -> str:
        """Return the URI by which a client reaches this server's resource."""
        if next(self._owners(uri), self._upstreams[server]).name != server:
            return _qualified(server, uri)
        self._links[uri] = server
        while len(self._links) > _LINKS_KEPT:
            del self._links[next(iter(self._links))]
        return uri

    def prompts(self) -> types.ListPromptsResult:
        named = self._prompts().items()
        return types.ListPromptsResult(
            prompts=[p.model_copy(update={"name": n}) for n, (_, p) in named]
        )

    def resources(self) -> types.ListResourcesResult:
        listed: dict[str, types.Resource] = {}
        for name, upstream in self._upstreams.items():
            for each in upstream.offer.resources:
                uri = each.uri
                if uri in listed:  # an earlier server lists the same URI
                    uri = _qualified(name, uri)
                listed[uri] = each.model_copy(update={"uri": uri})
        return types.ListResourcesResult(resources=[*listed.values()])

    def templates(self) -> types.ListResourceTemplatesResult:
        templates = [each for u in self._upstreams.values() for each in u.offer.templates]
        return types.ListResourceTemplatesResult(resource_templates=templates)

    async def get_prompt(self, params: Any) -> Any:
        upstream, prompt = self._prompt(params.name)
        result = await _send(upstream, lambda c: c.client.get_prompt(prompt.name, params.arguments))
        self.route_links(upstream.name, [message.content for message in result.messages])
        return types.GetPromptResult(
            description=result.description, messages=result.messages, _meta=end_to_end(result.meta)
        )

    async def read(self, params: Any) -> Any:
        async def send(connection: Connection, uri: str) -> Any:
            result = await connection.client.read_resource(uri)
            for each in result.contents:
                if each.uri == uri:  # the client may know it by a qualified URI
                    each.uri = params.uri
            return types.ReadResourceResult(contents=result.contents, _meta=end_to_end(result.meta))

        *_, result = await self._at_owner(params.uri, send)
        return result

    async def subscribe(self, uri: str) -> None:
        upstream, own, _ = await self._at_owner(uri, Connection.subscribe)
        upstream.subscribed.add(own)
        self._subscribed[upstream.name, own] = uri

    def unsubscribe(self, uri: str) -> None:
        """Forget the subscription, so that its server can be stopped when it is idle."""
        for server, own in [key for key, known in self._subscribed.items() if known == uri]:
            self._upstreams[server].subscribed.discard(own)

    def subscribed_as(self, server: str, uri: str) -> str:
        """Return the URI by which the clients know a server's resource."""
        return self._subscribed.get((server, uri)) or _qualified(server, uri)

    async def complete(self, params: Any) -> Any:
        if isinstance(ref := params.ref, types.PromptReference):
            upstream, prompt = self._prompt(ref.name)
            ref = ref.model_copy(update={"name": prompt.name})
        elif owner := next(self._owners(ref.uri), None):
            upstream = owner
        else:
            raise MCPError(types.INVALID_PARAMS, "No server has this template.")
        if not upstream.offer.completes:
            return types.CompleteResult(completion=types.Completion(values=[]))
        argument, others = params.argument.model_dump(), params.context and params.context.arguments
        result = await _send(upstream, lambda c: c.client.complete(ref, argument, others))
        return types.CompleteResult(completion=result.completion)

    def _prompts(self) -> dict[str, tuple[Upstream, types.Prompt]]:
        return {
            f"{n}__{p.name}": (u, p) for n, u in self._upstreams.items() for p in u.offer.prompts
        }

    def _prompt(self, name: str) -> tuple[Upstream, types.Prompt]:
        if name not in (prompts := self._prompts()):
            raise MCPError(types.INVALID_PARAMS, f"Unknown prompt {name!r:.260}.")
        return prompts[name]

    async def _at_owner(
        self, uri: str, send: Callable[[Connection, str], Awaitable[Any]]
    ) -> tuple[Upstream, str, Any]:
        """Try each possible owner of a resource. Return the server, its URI and its answer."""
        owners = self._owners(uri)
        server, _, inner = uri.removeprefix(_QUALIFIED).partition("/")
        if uri.startswith(_QUALIFIED) and unquote(server) in self._upstreams:
            owners, uri = iter([self._upstreams[unquote(server)]]), unquote(inner)
        failure = MCPError(types.INVALID_PARAMS, "No server has this resource.", {"uri": uri})
        for upstream in owners:
            try:
                answer = await _send(upstream, lambda connection: send(connection, uri))
                return upstream, uri, answer
            except MCPError as error:
                failure = error
        raise failure

    def _owners(self, uri: str) -> Iterator[Upstream]:
        """Yield the servers that list the URI, have linked to it, or have a template for it."""
        upstreams = self._upstreams.values()
        names = [u.name for u in upstreams if any(each.uri == uri for each in u.offer.resources)]
        names += filter(None, [self._links.get(uri)])
        for upstream in upstreams:
            starts = [each.uri_template.partition("{")[0] for each in upstream.offer.templates]
            if uri.startswith(tuple(starts)):
                names.append(upstream.name)
        return (self._upstreams[name] for name in dict.fromkeys(names))


def _qualified(server: str, uri: str) -> str:
    return f"{_QUALIFIED}{quote(server, safe='')}/{quote(uri, safe='')}"


async def _send(upstream: Upstream, send: Callable[[Connection], Awaitable[Any]]) -> Any:
    try:
        return await upstream.request(send)
    except Unavailable as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None
    except MCPError as error:
        if error.code == types.URL_ELICITATION_REQUIRED:
            raise
        raise MCPError(error.code, upstream.describe(error)) from None
