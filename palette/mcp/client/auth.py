"""Signs in to remote servers. The MCP SDK's OAuth client runs the protocol and stores tokens."""

import hashlib
import inspect
import logging
import sqlite3
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from secrets import token_hex

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from palette.files import write_text
from palette.folders import config_folder
from palette.mcp.client.cache import note_new_sign_in
from palette.mcp.config import McpConfig, Withheld, read_servers
from palette.mcp.entry import Entry
from palette.mcp_apps.shell import for_shell
from palette.version import __version__

Headers = Mapping[str, str]
Auth = httpx2.Auth | Callable[[], Headers | Awaitable[Headers]]

logger = logging.getLogger("palette")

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
    try:
        auth = _user_auth(entry)
        return auth if await auth.get_tokens() else None
    except (OAuthError, OSError) as error:  # this server may need no sign-in
        logger.warning("Going on without the sign-ins in %s: %s", _folder(), type(error).__name__)
        return None


def note_missing_scopes(error: AuthorizationRequiredError) -> None:
    """Store the extra scopes that a server asked for, so that the next login requests them."""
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
    return for_shell(["palette", "login", name, *where])


async def login(config: McpConfig, name: str) -> None:
    """Sign in through the browser. Raises ValueError."""
    entry = _remote(config, name)
    if entry.has_own_token:
        raise ValueError(f"{name!r} has an Authorization header. Remove that to sign in instead.")
    _set_damaged_store_aside()
    auth, challenge = _user_auth(entry), None
    if scopes := _missing_scopes(auth):
        params = {"error": "insufficient_scope", "scope": " ".join(scopes)}
        challenge = Challenge(server_url=auth.server_url, params=params)
    try:
        # Otherwise a refused scope would block every later login.
        _scopes_file(auth).unlink(missing_ok=True)
        await authorize_in_browser(auth, challenge)
    except PreRegistrationRequiredError:
        raise ValueError(
            f"Cannot sign in to {name!r}: it takes only clients that were registered beforehand. "
            'Give its entry "oauth": {"clientId": "..."}, or an Authorization header in `headers`.'
        ) from None
    except (OAuthError, TimeoutError, OSError) as error:
        reason = entry.secrets.hide(str(error) or "the browser did not come back in time")
        raise ValueError(f"Cannot sign in to {name!r}: {reason}") from None
    note_new_sign_in()


async def logout(config: McpConfig, name: str) -> None:
    """Revoke the tokens where the server allows it, and forget them. Raises ValueError."""
    auth = _user_auth(_remote(config, name))
    _set_damaged_store_aside()
    try:
        await auth.delete_tokens()
        _scopes_file(auth).unlink(missing_ok=True)
    except (OAuthError, OSError) as error:
        raise ValueError(f"Cannot sign out of {name!r}: {type(error).__name__}.") from None
    note_new_sign_in()


def _remote(config: McpConfig, name: str) -> Entry:
    servers = read_servers(config)
    if name not in servers:
        raise ValueError(f"The config has no server {name!r}. It has: {', '.join(servers)}.")
    if isinstance(entry := servers[name], Withheld):
        raise ValueError(
            f"The server {name!r} is withheld, as {entry.file} may have a rule for it."
        )
    if isinstance(entry, str):
        raise ValueError(f"The server {name!r} cannot be used: {entry}.")
    if entry.type == "stdio":
        raise ValueError(f"{name!r} is a local program. Only a server with a `url` has a sign-in.")
    return entry


def _store() -> FileOAuthStore:
    # A key stored next to the tokens would protect nothing, so rely on the file's permissions.
    return FileOAuthStore(_folder(), encryption_key=None)


def _user_auth(entry: Entry) -> UserAuth:
    # If a server has forgotten palette's registration, it reports that only in the browser, and the
    # login would hang. Unique parameters force a new registration at each login.
    fresh = {"software_version": f"{__version__}+{token_hex(4)}"}
    app, given = OAuthApp("palette", store=_store(), registration_params=fresh), entry.oauth
    plain = app.auth(entry.url, user_id=_USER)
    if not given.client_id:
        return plain
    known: list[ServerSettings] = []

    async def settings(_: AuthContext) -> ServerSettings:
        if not known:
            client = RegisteredClient(
                issuer=str((await plain.discover()).authorization_server.issuer),
                client_id=given.client_id,
                client_secret=given.client_secret or None,
            )
            back = entry.redirect_uri
            known.append(
                ServerSettings(client=client, redirect_uri=back, allow_fixed_redirect_uri=True)
            )
        return known[0]

    app = OAuthApp("palette", store=_store(), server_settings=settings)
    return app.auth(entry.url, user_id=_USER)


def _set_damaged_store_aside() -> None:
    for file in _folder().glob("*.sqlite3"):
        try:
            with closing(sqlite3.connect(file)) as connection:
                is_whole = connection.execute("PRAGMA quick_check").fetchone() == ("ok",)
        except sqlite3.OperationalError:  # the store is locked, not damaged
            continue
        except sqlite3.DatabaseError:
            is_whole = False
        if not is_whole:
            kept = file.replace(file.with_suffix(".damaged"))
            logger.warning("The sign-ins were damaged, and are now in %s. Sign in again.", kept)


def _missing_scopes(auth: UserAuth) -> list[str]:
    with suppress(OSError, ValueError):
        return _scopes_file(auth).read_text("utf-8").split()
    return []


def _scopes_file(auth: UserAuth) -> Path:
    return _folder() / f"{hashlib.sha256(auth.server_url.encode()).hexdigest()[:32]}.scopes"


def _folder() -> Path:
    return config_folder() / "tokens-v1"
