"""One server's entry in a config, in any client's spelling, with its variables filled in."""

import io
import os
import re
from pathlib import Path
from typing import Any, Self

import dotenv
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveFloat, field_validator

from palette.files import MAX_SETTINGS_BYTES, read_text, reading
from palette.mcp.redaction import Secrets
from palette.mcp.rules import Rules, as_in_rules
from palette.mcp.variables import Variables
from palette.runtime import Patterns

CHAIN = "PALETTE_MCP_CHAIN"
"""Tells a server's process which configs the gateways above it have open."""
DEFAULT_CALL_SECONDS = 600

_HEADER_VALUE = re.compile(r"[ -~]*")
_TYPES = {"local": "stdio", "remote": ""}
# These limit nothing. Any other key that we do not know is reported.
_HARMLESS = """
    description name source icon gallery version dev settings note comment $comment alwaysLoad
    required startup_timeout_sec startup_timeout_ms omit_tools_from supports_parallel_tool_calls
    trust alwaysAllow autoApprove watchPaths isActive
"""
_HARMLESS_KEYS = frozenset(_HARMLESS.split())


def _aliased(*names: str, default: Any) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class Entry(BaseModel):
    """The settings of one server, validated."""

    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True, extra="allow")

    type: str = _aliased("type", "transportType", default="")
    command: str = ""
    args: list[str] = []
    cwd: Path = Path()
    env: dict[str, str] = _aliased("env", "environment", default={})
    env_file: str = _aliased("envFile", default="")
    env_vars: list[str] = []
    url: str = _aliased("httpUrl", "url", "serverUrl", "baseUrl", default="")
    headers: dict[str, str] = _aliased("headers", "http_headers", default={})
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    enabled_tools: set[str] | None = _aliased(
        "enabled_tools", "enabledTools", "includeTools", "allowedTools", default=None
    )
    disabled_tools: set[str] = _aliased(
        "disabled_tools", "disabledTools", "excludeTools", default=set()
    )
    tool_timeout_sec: PositiveFloat | None = None
    timeout: PositiveFloat | None = None
    # The reader has left out what is switched off, so another value here is a mistake.
    enabled: bool = Field(default=True, strict=True)
    disabled: bool = Field(default=False, strict=True)

    _secrets: Secrets
    _rules: Rules
    _variables: Variables
    _may_be_sse: bool
    _inherits: bool = False

    @classmethod
    def read(cls, fields: Any, variables: Variables, rules: Rules) -> Self:
        """Read an entry in any client's spelling. Raises ValidationError."""
        if isinstance(fields, dict):
            fields = {key: value for key, value in fields.items() if value is not None}
            match fields.get("command"):
                case [program, *arguments]:  # opencode
                    fields |= {"command": program, "args": arguments}
                case {"path": program, **more}:  # Zed's older form
                    fields |= {**{k: v for k, v in more.items() if v}, "command": program}
            if isinstance(fields.get("tools"), list) and "*" not in (only := fields.pop("tools")):
                fields["enabled_tools"] = only  # GitHub Copilot
            if isinstance(names := fields.get("env_vars"), list):  # Codex also takes tables
                fields["env_vars"] = [n.get("name") if isinstance(n, dict) else n for n in names]
            if fields.get("timeout") == 0:
                del fields["timeout"]
            if isinstance(fields.get("timeout"), dict):
                fields["timeout by phase"] = fields.pop("timeout")
        return cls.model_validate(fields, context=(variables, rules))

    def model_post_init(self, context: tuple[Variables, Rules]) -> None:
        self._variables, self._rules = variables, _ = context
        self._fill(variables)
        self._check()
        values = [*self.args, *self.env.values(), *self.headers.values(), self.url]
        self._secrets = Secrets([*values, *self.command.split()[1:], *variables.used])
        self.tool_timeout_sec = self.tool_timeout_sec or _seconds(self.timeout, variables.client)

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
    def inherits(self) -> bool:
        """Whether the server gets our whole environment, as its client would have given it."""
        return self._inherits

    @inherits.setter
    def inherits(self, inherits: bool) -> None:
        self._inherits = inherits

    @property
    def variable_names(self) -> list[str]:
        return self._variables.names

    @property
    def unknown_keys(self) -> list[str]:
        extra = self.model_extra or {}
        without_oauth = {"oauth"} if extra.get("oauth") in (False, {}) else set()
        return [key for key in extra if key not in _HARMLESS_KEYS | without_oauth]

    @property
    def unhonoured(self) -> list[str]:
        """What the config asks of this server that we do not apply, in words for the user."""
        return [*(f"the key `{key:.60}`" for key in self.unknown_keys), *self._rules.unhonoured]

    def offers(self, tool: str) -> bool:
        # Gemini CLI lets an entry of `includeTools` have arguments, as in `name(...)`.
        """Tell whether the config lets this tool of the server run."""
        only = self.enabled_tools and {each.partition("(")[0] for each in self.enabled_tools}
        rules = [
            denies
            for each, denies in self._rules.denied
            if each and any(name in Patterns([each]) for name in (tool, as_in_rules(tool)))
        ]
        return (
            (only is None or tool in only)
            and tool not in self.disabled_tools
            and not any(rules[-1:])
        )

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
        self.cwd = variables.project / os.path.expanduser(fill(str(self.cwd)))
        self.env = {
            **(_read_env(variables.project / fill(self.env_file)) if self.env_file else {}),
            **{name: value for name in self.env_vars if (value := variables.get(name)) is not None},
            **{name: fill(value, is_setting=True) for name, value in self.env.items()},
        }
        headers = {name: fill(value, is_setting=True) for name, value in self.headers.items()}
        headers |= {name: variables.require(each) for name, each in self.env_http_headers.items()}
        if self.bearer_token_env_var:
            headers["Authorization"] = f"Bearer {variables.require(self.bearer_token_env_var)}"
        self.headers = {name: value.strip() for name, value in headers.items()}

    def _check(self) -> None:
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
        for name, value in self.headers.items():
            if not _HEADER_VALUE.fullmatch(value):
                raise ValueError(f"its header {name} must be one line of ASCII")


def _seconds(timeout: float | None, client: str) -> float:
    """`timeout` is in seconds for some clients, and in milliseconds for others."""
    if timeout is None:
        return DEFAULT_CALL_SECONDS
    in_seconds = client in ("cline", "zed") or (timeout < 1000 and client != "gemini")
    return timeout if in_seconds else timeout / 1000


def _read_env(path: Path) -> dict[str, str]:
    with reading(path):
        text = io.StringIO(read_text(path, MAX_SETTINGS_BYTES))
    values = dotenv.dotenv_values(stream=text, interpolate=False)
    return {name: value for name, value in values.items() if value is not None}
