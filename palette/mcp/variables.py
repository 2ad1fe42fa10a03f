"""Fills in the variables of a server's entry, in each client's spelling."""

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
    """Remembers the names that it looked up, and the values that it filled in."""

    def __init__(self, project: Path, folder: Path, client: str, was_set_up: bool) -> None:
        self.project, self.folder, self.client = project, folder, client
        self.needs_workspace = False
        # Claude Code leaves `$NAME` as it is, and a server that moves must get what it got.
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
        """`is_setting` marks the value of a variable or header, in which `$NAME` counts too."""
        if self.client == "codex":  # it leaves `${...}` to the server's shell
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
            # In a password or a shell's script, a dollar sign is not ours to fill in.
            starts_word = not found.string[: found.start()][-1:].strip()
            is_ours = self.client == "gemini" or (is_setting and starts_word and self._fills_bare)
            # Nor is its name noted: `setup` would show it, and have the client set it to nothing.
            name = found["bare"]
            is_meant = name in os.environ or (self.client == "gemini" and name.isupper())
            value = self.get(name) if is_ours and is_meant else None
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
