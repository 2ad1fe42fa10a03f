"""Signing in to remote servers. The SDK's OAuth client does the protocol, and keeps the tokens."""

import hashlib
import inspect
import shlex
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    UserAuth,
    authorize_in_browser,
)

from palette.files import write_text
from palette.folders import config_folder
from palette.mcp.config import McpConfig, read_servers
from palette.mcp.entry import Entry

Headers = Mapping[str, str]
Auth = httpx2.Auth | Callable[[], Headers | Awaitable[Headers]]

_USER = "local"


class _FromFunction(httpx2.Auth):
    def __init__(self, headers: Callable[[], Headers | Awaitable[Headers]]) -> None:
        self._headers = headers

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        headers = self._headers()
        request.headers.update(await headers if inspect.isawaitable(headers) else headers)
        yield request


def as_httpx_auth(auth: Auth) -> httpx2.Auth:
    return auth if isinstance(auth, httpx2.Auth) else _FromFunction(auth)


async def stored_sign_in(entry: Entry) -> UserAuth | None:
    """Return the auth that `palette login` stored for this server. It never opens a browser."""
    if not entry.url or entry.has_own_token or not _folder().exists():
        return None
    auth = _user_auth(entry)
    return auth if await auth.get_tokens() else None


def note_missing_scopes(error: AuthorizationRequiredError) -> None:
    """Store the further scopes that a server has asked for, so that the next login gets them."""
    auth, challenge = error.auth, error.challenge
    if auth and auth.user_id == _USER and challenge and challenge.insufficient_scope:
        scopes = dict.fromkeys([*_missing_scopes(auth), *challenge.scopes])
        with suppress(ValueError):
            write_text(_scopes_file(auth), " ".join(scopes), mode=0o600)


def login_command(name: str, config: McpConfig) -> str:
    where = [
        "--mcp-config",
        "FILE" if isinstance(config, Mapping) else str(Path(config).expanduser().absolute()),
    ]
    return shlex.join(["palette", "login", name, *where])


async def login(config: McpConfig, name: str) -> None:
    """Sign in through the browser. Raises ValueError."""
    entry = _remote(config, name)
    if entry.has_own_token:
        raise ValueError(f"{name!r} has an Authorization header. Remove that to sign in instead.")
    auth, challenge = _user_auth(entry), None
    if scopes := _missing_scopes(auth):
        params = {"error": "insufficient_scope", "scope": " ".join(scopes)}
        challenge = Challenge(server_url=auth.server_url, params=params)
    try:
        _scopes_file(auth).unlink(missing_ok=True)  # or a scope that is refused would bar any login
        await authorize_in_browser(auth, challenge)
    except PreRegistrationRequiredError:
        raise ValueError(
            f"Cannot sign in to {name!r}: it takes only clients that were registered beforehand. "
            "Get a token from its maker, and put that in an Authorization header in `headers`."
        ) from None
    except (OAuthError, TimeoutError, OSError) as error:
        reason = entry.secrets.hide(str(error) or "the browser did not come back in time")
        raise ValueError(f"Cannot sign in to {name!r}: {reason}") from None


async def logout(config: McpConfig, name: str) -> None:
    """Revoke the tokens where the server allows it, and forget them. Raises ValueError."""
    auth = _user_auth(_remote(config, name))
    try:
        await auth.delete_tokens()
        _scopes_file(auth).unlink(missing_ok=True)
    except (OAuthError, OSError) as error:
        raise ValueError(f"Cannot sign out of {name!r}: {type(error).__name__}.") from None


def _remote(config: McpConfig, name: str) -> Entry:
    servers = read_servers(config)
    if name not in servers:
        raise ValueError(f"The config has no server {name!r}. It has: {', '.join(servers)}.")
    if isinstance(entry := servers[name], str):
        raise ValueError(f"The server {name!r} cannot be used: {entry}.")
    if entry.type == "stdio":
        raise ValueError(f"{name!r} is a local program. Only a server with a `url` has a sign-in.")
    return entry


def _user_auth(entry: Entry) -> UserAuth:
    # A key beside the tokens would protect nothing, so the file's mode does.
    store = FileOAuthStore(_folder(), encryption_key=None)
    return OAuthApp("palette", store=store).auth(entry.url, user_id=_USER)


def _missing_scopes(auth: UserAuth) -> list[str]:
    with suppress(OSError, ValueError):
        return _scopes_file(auth).read_text("utf-8").split()
    return []


def _scopes_file(auth: UserAuth) -> Path:
    return _folder() / f"{hashlib.sha256(auth.server_url.encode()).hexdigest()[:32]}.scopes"


def _folder() -> Path:
    return config_folder() / "tokens-v1"
