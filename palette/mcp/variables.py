"""Fills in the variables of a server's entry, in each client's syntax."""

import os
import re
from pathlib import Path

from palette.files import MAX_SETTINGS_BYTES, read_text, reading

_BRACED = (
    r"\$\{(?:(?P<kind>env|input|config|command):)?(?P<name>[A-Za-z_/][\w.-]*)"
    r"(?::-(?P<default>[^{}]*))?\}"
)
_OPENCODE = r"\{env:(?P<env>\w+)\}|\{file:(?P<file>[^{}]+)\}"
_BARE = r"\$(?P<bare>[A-Za-z_]\w*)"
_CONTINUE_SECRET = re.compile(r"\$\{\{ *secrets\.(\w+) *\}\}")
_VARIABLE = re.compile(f"{_BRACED}|{_OPENCODE}|{_BARE}")


class Variables:
    """Fills in one entry's variables, and records the names and values that it used."""

    def __init__(self, project: Path, folder: Path, client: str, was_set_up: bool) -> None:
        self.project, self.folder, self.client = project, folder, client
        self.needs_workspace = False
        # Claude Code does not expand `$NAME`, and a moved server must get the same values as
        # before.
        self._fills_bare = not (was_set_up and client == "claude-code")
        self.names: list[str] = []
        self.used: list[str] = []
        self._built_in = {
            "workspaceFolder": str(project),
            "workspaceFolderBasename": project.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def fill(self, text: str, is_setting: bool = False) -> str:
        """Expand the variables in a text.

        `is_setting` marks the value of an environment variable or header, where `$NAME` is expanded
        too.
        """
        if self.client == "codex":  # Codex leaves `${...}` to the server's shell
            return text
        text = _CONTINUE_SECRET.sub(r"${\1}", text)
        return _VARIABLE.sub(lambda found: self._replace(found, is_setting), text)

    def get(self, name: str) -> str | None:
        self.names.append(name)
        if name in os.environ:
            self.used.append(os.environ[name])
        return os.environ.get(name)

    def require(self, name: str) -> str:
        if (value := self.get(name)) is None:
            raise ValueError(f"it needs the variable {name}, which is not set")
        return value

    def _replace(self, found: re.Match[str], is_setting: bool) -> str:
        if found["bare"]:
            # A dollar sign inside a password or a shell script is not a variable to expand.
            starts_word = not found.string[: found.start()][-1:].strip()
            is_gemini = self.client == "gemini"
            may_expand = is_gemini or (is_setting and starts_word and self._fills_bare)
            # Do not record a name that is probably part of such a password: `setup` would print it,
            # and make the client set it to an empty value.
            name = found["bare"]
            is_variable = name in os.environ or (is_gemini and name.isupper())
            value = self.get(name) if may_expand and is_variable else None
            return found[0] if value is None else value
        if found["file"]:
            with reading(path := self.project / os.path.expanduser(found["file"])):
                self.used.append(read_text(path, MAX_SETTINGS_BYTES).strip())
            return self.used[-1]
        kind, name, default = found["kind"], found["name"] or found["env"], found["default"]
        if kind not in (None, "env"):
            raise ValueError(f"only an editor can fill in ${{{kind}:{name}}}; use ${{env:NAME}}")
        if kind is None and name in self._built_in:
            self.needs_workspace |= name.startswith("workspace")
            return self._built_in[name]
        return self.require(name) if default is None else self.get(name) or default
