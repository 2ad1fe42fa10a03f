"""Parses one server's entry, in any client's format, and fills in its variables."""

import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import dotenv
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    field_validator,
)

from palette.files import MAX_SETTINGS_BYTES, read_text, reading
from palette.mcp.in_process import inner_server
from palette.mcp.redaction import Secrets
from palette.mcp.variables import Variables
from palette.mcp_apps.mentions import value_at, without
from palette.mcp_apps.shell import argument_cut_by_cmd

CHAIN = "PALETTE_MCP_CHAIN"
"""The variable that lists the configs of a process's ancestor gateways, to detect loops."""
DEFAULT_CALL_SECONDS = 600

_HEADER_VALUE = re.compile(r"[ -~]*")
_TYPES = {"local": "stdio", "remote": ""}
# These keys restrict nothing, so they can be ignored. Any other unknown key is reported.
_HARMLESS = """
    description name source icon gallery version dev settings note comment $comment
    required startup_timeout_sec startup_timeout_ms omit_tools_from supports_parallel_tool_calls
    trust alwaysAllow autoApprove watchPaths isActive bundled display_name connectionTimeout
    tools default_tools_approval_mode
"""
# Keys with values that mean the same as omitting the key.
_NO_OP_VALUES: tuple[tuple[str, Any], ...] = (
    ("timeout", 0),
    ("oauth", False),
    ("available_tools", []),
    ("requestOptions", {}),
)
_HARMLESS_KEYS = frozenset(_HARMLESS.split())


def _aliased(*names: str, default: Any) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


def _only_a_server(server: Any) -> Any:
    if not inner_server(server):
        raise ValueError("it is not an MCP server")
    return server


class ClientSettings(NamedTuple):
    """The settings that an entry gets from its client and from the config that it is in."""

    timeout_unit: float | None
    inherited: str
    """A regex for the environment variables that the client would have passed to the server."""
    redirect_uri: str
    callback_port: int
    is_for_project: bool
    rule_on: Callable[[str], Path | None]
    """Returns the file with a rule that may concern a tool, if there is one."""


class OAuthClient(BaseModel):
    """A pre-registered OAuth client, for a server without dynamic client registration."""

    model_config = ConfigDict(hide_input_in_errors=True, extra="allow")

    client_id: str = _aliased("clientId", "client_id", default="")
    client_secret: str = _aliased("clientSecret", "client_secret", default="")
    callback_port: int = _aliased("callbackPort", "callback_port", default=0)
    redirect_uri: str = _aliased("redirectUri", "redirect_uri", default="")


class Entry(BaseModel):
    """The settings of one server, validated."""

    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True, extra="allow")

    type: str = _aliased("type", "transportType", default="")
    command: str = _aliased("command", "cmd", default="")
    args: list[str] = []
    cwd: Path = Path()
    env: dict[str, str] = _aliased("env", "environment", "envs", default={})
    env_file: str = _aliased("envFile", default="")
    env_vars: list[str] = _aliased("env_vars", "env_keys", default=[])
    url: str = _aliased("httpUrl", "url", "serverUrl", "baseUrl", "uri", default="")
    headers: dict[str, str] = _aliased("headers", "http_headers", default={})
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    enabled_tools: set[str] | None = _aliased(
        "enabled_tools",
        "enabledTools",
        "includeTools",
        "allowedTools",
        "available_tools",
        default=None,
    )
    disabled_tools: set[str] = _aliased(
        "disabled_tools", "disabledTools", "excludeTools", default=set()
    )
    server: Annotated[Any, AfterValidator(_only_a_server)] = _aliased(
        "palette_server", default=None
    )
    always_load: bool = _aliased("alwaysLoad", default=False)
    oauth: OAuthClient = OAuthClient()
    tool_timeout_sec: PositiveFloat | None = None
    timeout: PositiveFloat | None = None
    # Disabled entries are skipped before validation, so a non-boolean value here is a mistake.
    enabled: bool = Field(default=True, strict=True)
    disabled: bool = Field(default=False, strict=True)

    _secrets: Secrets
    _client_settings: ClientSettings
    _variables: Variables
    _may_be_sse: bool

    @classmethod
    def read(cls, fields: Any, variables: Variables, client_settings: ClientSettings) -> Self:
        """Parse an entry in any client's format. Raises ValidationError."""
        if inner_server(fields):
            fields = {"palette_server": fields}
        if isinstance(fields, dict):
            fields = {key: value for key, value in fields.items() if value is not None}
            match fields.get("command"):
                case [program, *arguments]:  # opencode
                    fields |= {"command": program, "args": arguments}
                case {"path": program, **more}:  # Zed's older form
                    fields |= {**{k: v for k, v in more.items() if v}, "command": program}
            if isinstance(fields.get("tools"), list):  # GitHub Copilot
                allowed = fields.pop("tools")
                if "*" not in allowed:
                    fields["enabled_tools"] = allowed
            if isinstance(names := fields.get("env_vars"), list):  # Codex also takes tables
                fields["env_vars"] = [n.get("name") if isinstance(n, dict) else n for n in names]
            headers = value_at(fields, "requestOptions", "headers")
            if isinstance(headers, dict):  # Continue
                fields["headers"] = headers
                fields["requestOptions"] = without(fields["requestOptions"], "headers")
            for key, no_op in _NO_OP_VALUES:
                if fields.get(key) == no_op:
                    del fields[key]
            if isinstance(fields.get("timeout"), dict):
                # This form is not supported. The new name gets it reported as an unknown key.
                fields["timeout by phase"] = fields.pop("timeout")
        return cls.model_validate(fields, context=(variables, client_settings))

    def model_post_init(self, context: tuple[Variables, ClientSettings]) -> None:
        self._variables, self._client_settings = variables, client_settings = context
        self._fill(variables)
        self._check()
        values = [
            *self.args,
            *self.env.values(),
            *self.headers.values(),
            self.url,
            self.oauth.client_secret,
        ]
        self._secrets = Secrets([*values, *self.command.split()[1:], *variables.used])
        self.tool_timeout_sec = self.tool_timeout_sec or _seconds(
            self.timeout, client_settings.timeout_unit
        )

    def settings(self) -> dict[str, Any]:
        """Return a value that differs only if the server must be restarted. It holds secrets."""
        # `CHAIN` changes with any entry of the config.
        return self.model_dump(exclude={"env": {CHAIN}})

    @property
    def secrets(self) -> Secrets:
        return self._secrets

    @property
    def may_be_sse(self) -> bool:
        """Whether it has a `url` and no `type`, so that the older transport is worth a try."""
        return self._may_be_sse

    @property
    def has_own_token(self) -> bool:
        return any(name.lower() == "authorization" for name in self.headers)

    @property
    def redirect_uri(self) -> str:
        """The OAuth redirect URI for the entry's pre-registered client."""
        port = self.oauth.callback_port or self._client_settings.callback_port
        return self.oauth.redirect_uri or self._client_settings.redirect_uri.format(port=port)

    @property
    def client_settings(self) -> ClientSettings:
        return self._client_settings

    @property
    def variable_names(self) -> list[str]:
        return self._variables.names

    @property
    def needs_workspace(self) -> bool:
        return self._variables.needs_workspace

    @property
    def unknown_keys(self) -> list[str]:
        """The keys of the entry that palette does not apply."""
        keys = [key for key in self.model_extra or () if key not in _HARMLESS_KEYS]
        return [*keys, *(f"oauth.{key}" for key in self.oauth.model_extra or ())]

    def offers(self, tool: str) -> bool:
        """Return whether the entry's lists of enabled and disabled tools allow this tool."""
        if self.enabled_tools is None:
            return tool not in self.disabled_tools
        # Gemini CLI lets an entry of `includeTools` have arguments, as in `name(...)`.
        enabled = {each.partition("(")[0] for each in self.enabled_tools}
        return tool in enabled - self.disabled_tools

    @field_validator("env", mode="before")
    @classmethod
    def _as_text(cls, env: Any) -> Any:
        if not isinstance(env, dict):
            return env
        kept = {name: value for name, value in env.items() if value is not None}
        return {name: str(v).lower() if isinstance(v, bool) else v for name, v in kept.items()}

    def _fill(self, variables: Variables) -> None:
        fill = variables.fill
        self.command, self.url = os.path.expanduser(fill(self.command)), fill(self.url).strip()
        self.args = [*map(fill, self.args)]
        self.cwd = variables.folder / os.path.expanduser(fill(str(self.cwd)))
        env = _read_env(variables.project / fill(self.env_file)) if self.env_file else {}
        for name in self.env_vars:
            if (value := variables.get(name)) is not None:
                env[name] = value
        self.env = env | {name: fill(value, is_setting=True) for name, value in self.env.items()}
        headers = {name: fill(value, is_setting=True) for name, value in self.headers.items()}
        headers |= {name: variables.require(each) for name, each in self.env_http_headers.items()}
        if self.bearer_token_env_var:
            headers["Authorization"] = f"Bearer {variables.require(self.bearer_token_env_var)}"
        self.oauth.client_id = fill(self.oauth.client_id)
        self.oauth.client_secret = fill(self.oauth.client_secret)
        self.headers = {name: value.strip() for name, value in headers.items()}

    def _check(self) -> None:
        if self.server:
            self.type, self._may_be_sse = "object", False
            return
        kind = re.sub("[-_]|streamable", "", self.type.lower())
        kind = _TYPES.get(kind, kind)
        self._may_be_sse = not kind and not self.command
        self.type = kind or ("stdio" if self.command else "http")
        if self.type not in ("stdio", "http", "sse"):
            raise ValueError("its `type` is none of stdio, http and sse")
        if not (self.command if self.type == "stdio" else self.url):
            raise ValueError("it needs a `command` for stdio, or a `url` for HTTP")
        if self.type != "stdio" and not self.url.lower().startswith(("http://", "https://")):
            raise ValueError("its `url` must start with http:// or https://")
        if self.type == "stdio" and not self.cwd.is_dir():
            raise ValueError("its `cwd` is not a folder")
        if self.type == "stdio" and (at := argument_cut_by_cmd(self.command, self.args)):
            raise ValueError(
                f"Windows runs its `command` through cmd.exe, which would cut argument {at} at a "
                "character such as &. Name the program itself, such as node with the script's "
                "path, or pass that value in `env`"
            )
        for name, value in self.headers.items():
            if not _HEADER_VALUE.fullmatch(value):
                raise ValueError(f"its header {name} must be one line of ASCII")


def _seconds(timeout: float | None, unit: float | None) -> float:
    """Convert `timeout` to seconds. If the client's unit is unknown, guess it from the value."""
    if timeout is None:
        return DEFAULT_CALL_SECONDS
    guessed_unit = 1 if timeout < 1000 else 0.001
    return timeout * (unit or guessed_unit)


def _read_env(path: Path) -> dict[str, str]:
    with reading(path):
        text = io.StringIO(read_text(path, MAX_SETTINGS_BYTES))
    values = dotenv.dotenv_values(stream=text, interpolate=False)
    return {name: value for name, value in values.items() if value is not None}
