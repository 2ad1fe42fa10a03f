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

_VARIABLE = re.compile(r"\$\{(?:(env|input|config|command):)?([A-Za-z_/][\w.-]*)(?::-([^{}]*))?\}")
_HEADER_VALUE = re.compile(r"[ -~]*")


class Variables:
    """Fills in variables, and remembers the values that came from the environment."""

    def __init__(self, project: Path, inline: bool) -> None:
        self.project = project
        self.used: list[str] = []
        self._inline = inline
        self._built_in = {
            "workspaceFolder": str(project),
            "workspaceFolderBasename": project.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def fill(self, text: str) -> str:
        return _VARIABLE.sub(self._replace, text) if self._inline else text

    def require(self, name: str) -> str:
        if name not in os.environ:
            raise ValueError(f"it needs the variable {name}, which is not set")
        self.used.append(os.environ[name])
        return os.environ[name]

    def _replace(self, variable: re.Match[str]) -> str:
        kind, name, default = variable.groups()
        if kind not in (None, "env"):
            raise ValueError(f"only an editor can fill in ${{{kind}:{name}}}; use ${{env:NAME}}")
        if kind is None and name in self._built_in:
            return self._built_in[name]
        return default if default is not None and not os.environ.get(name) else self.require(name)


def _spelt(*names: str, default: Any) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class Entry(BaseModel):
    """Keys that only the client needs are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True)

    type: str = ""
    command: str = ""
    args: list[str] = []
    cwd: Path = Path()
    env: dict[str, str] = {}
    env_file: str = _spelt("envFile", default="")
    env_vars: list[str] = []
    url: str = _spelt("url", "serverUrl", "baseUrl", "httpUrl", default="")
    headers: dict[str, str] = _spelt("headers", "http_headers", default={})
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    enabled_tools: set[str] | None = _spelt("enabled_tools", "enabledTools", default=None)
    disabled_tools: set[str] = _spelt("disabled_tools", "disabledTools", default=set())
    tool_timeout_sec: PositiveFloat | None = None
    # The reader has left out what is switched off, so another value here is a mistake.
    enabled: bool = Field(default=True, strict=True)
    disabled: bool = Field(default=False, strict=True)

    _secrets: Secrets

    @classmethod
    def read(cls, fields: Any, variables: Variables) -> Self:
        """Raises ValidationError."""
        if isinstance(fields, dict):
            fields = {key: value for key, value in fields.items() if value is not None}
        return cls.model_validate(fields, context=variables)

    def model_post_init(self, variables: Variables) -> None:
        self._fill(variables)
        self._check()
        values = [*self.args, *self.env.values(), *self.headers.values(), self.url]
        self._secrets = Secrets([*values, *self.command.split()[1:], *variables.used])

    @property
    def secrets(self) -> Secrets:
        return self._secrets

    def offers(self, tool: str) -> bool:
        enabled = self.enabled_tools is None or tool in self.enabled_tools
        return enabled and tool not in self.disabled_tools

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
            **{name: variables.require(name) for name in self.env_vars},
            **{name: fill(value) for name, value in self.env.items()},
        }
        headers = {name: fill(value) for name, value in self.headers.items()}
        headers |= {name: variables.require(each) for name, each in self.env_http_headers.items()}
        if self.bearer_token_env_var:
            headers["Authorization"] = f"Bearer {variables.require(self.bearer_token_env_var)}"
        self.headers = {name: value.strip() for name, value in headers.items()}

    def _check(self) -> None:
        kind = re.sub("[-_]|streamable", "", self.type.lower())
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


def _read_env(path: Path) -> dict[str, str]:
    with reading(path):
        text = io.StringIO(read_text(path, MAX_SETTINGS_BYTES))
    values = dotenv.dotenv_values(stream=text, interpolate=False)
    return {name: value for name, value in values.items() if value is not None}
