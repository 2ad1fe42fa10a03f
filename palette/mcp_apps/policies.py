"""Finds an administrator's settings that come as a macOS profile or a Windows registry value."""

import getpass
import sys
from pathlib import Path

from palette.mcp_apps.documents import Unparsed, parse_tolerantly
from palette.mcp_apps.place import Place

MANAGED_PREFERENCES = Path("/Library/Managed Preferences")


def profiles(domain: str) -> list[Path]:
    """Return the files in which macOS keeps a client's managed preferences."""
    if sys.platform != "darwin":
        return []
    folders = MANAGED_PREFERENCES, MANAGED_PREFERENCES / getpass.getuser()
    return [folder / f"{domain}.plist" for folder in folders]


def registry_values(place: Place, key: str, name: str) -> list[Path]:
    """Read the machine's and the user's JSON value of this name, as virtual files."""
    files: list[Path] = []
    if sys.platform == "win32":
        import winreg

        for label, hive in (
            ("HKLM", winreg.HKEY_LOCAL_MACHINE),
            ("HKCU", winreg.HKEY_CURRENT_USER),
        ):
            try:
                with winreg.OpenKey(hive, key) as opened:
                    document = parse_tolerantly(str(winreg.QueryValueEx(opened, name)[0]), ".json")
            except FileNotFoundError:
                continue
            except OSError:
                document = Unparsed(None)
            files.append(Path(label, key, name))
            place.documents[files[-1]] = (
                Unparsed(None) if isinstance(document, Unparsed) else document
            )
    return files
