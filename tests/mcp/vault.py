"""An MCP server behind the SDK's authorization server, whose user agrees to everything.

`python vault.py PORT`. Each token starts with `secret`, and `JOURNAL` notes each grant.
"""

import os
import sys
import time
from pathlib import Path
from secrets import token_hex

import mcp_types as types
import uvicorn
from mcp.server import Server
from mcp.server.auth import provider as oauth
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.responses import PlainTextResponse

URL = f"http://127.0.0.1:{sys.argv[1]}"


def note(event):
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        print(event, file=journal)


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        if client_id == "given":
            back = [f"http://127.0.0.1:{int(sys.argv[1]) + 1}/callback"]
            known = {"client_id": client_id, "token_endpoint_auth_method": "none"}
            return OAuthClientInformationFull(redirect_uris=back, **known)
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if client.client_id == "given":
            note("given")
        code = token_hex()
        self.codes[code] = oauth.AuthorizationCode(
            code=code,
            scopes=[],
            expires_at=time.time() + 60,
            client_id=client.client_id,
            **params.model_dump(exclude={"scopes", "state"}),
        )
        return oauth.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._grant(client, "authorized")

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self._grant(client, "refreshed")

    async def load_access_token(self, token):
        if token == "secret-service":
            return oauth.AccessToken(token=token, client_id="service", scopes=[])
        return self.access.get(token)

    async def revoke_token(self, token):
        note("revoked")
        self.access.clear()
        self.refresh.clear()

    def _grant(self, client, event):
        note(event)
        access, refresh = f"secret{token_hex()}", f"secret{token_hex()}"
        owner = {"client_id": client.client_id, "scopes": []}
        self.access[access] = oauth.AccessToken(token=access, **owner)
        self.refresh[refresh] = oauth.RefreshToken(token=refresh, **owner)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


async def list_tools(context, params):
    names = ["balance", "expire", "ban"]
    return types.ListToolsResult(
        tools=[types.Tool(name=name, input_schema={"type": "object"}) for name in names]
    )


async def call_tool(context, params):
    if params.name in ("expire", "ban"):
        provider.access.clear()
    if params.name == "ban":
        provider.refresh.clear()
    return types.CallToolResult(content=[types.TextContent(text="42 coins")])


provider = Provider()
app = Server("vault", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app(
    auth=AuthSettings(
        issuer_url=URL,
        resource_server_url=f"{URL}/mcp",
        validate_token_resource=False,
        client_registration_options=ClientRegistrationOptions(enabled=True),
        revocation_options=RevocationOptions(enabled=True),
    ),
    auth_server_provider=provider,
    token_verifier=oauth.ProviderTokenVerifier(provider),
)


async def forget(request):
    provider.clients.clear()
    return PlainTextResponse("")


app.add_route("/forget", forget)
uvicorn.run(app, port=int(sys.argv[1]), log_level="critical")
