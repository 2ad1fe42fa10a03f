"""Caches each server's `Offer` on disk, so that the server need not start until it is called."""

import hashlib
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from palette.files import make_folder, write_text
from palette.folders import cache_folder
from palette.mcp.client.listing import Offer
from palette.mcp.entry import CHAIN, Entry

logger = logging.getLogger("palette")

MAX_AGE_SECONDS = 24 * 3600


class OfferCache:
    """One server's cache file. If it cannot be read or written, the server is simply started."""

    def __init__(self, entry: Entry) -> None:
        # The key omits the entry's tool filters, as the cache holds the unfiltered offer.
        settings = entry.model_dump(include={"type", "command", "args", "env", "url", "headers"})
        settings["cwd"] = entry.cwd if _depends_on_folder(entry) else None
        settings["env"].pop(CHAIN, None)
        if entry.url:  # another account may have other tools
            with suppress(OSError):
                settings["sign-in"] = _sign_in_file().read_bytes()
        key = hashlib.sha256(ascii(settings).encode()).hexdigest()
        self._path = cache_folder() / "servers" / f"{key[:32]}.json"
        self._secrets = entry.secrets

    def is_fresh(self) -> bool:
        with suppress(OSError):
            return time.time() - self._path.stat().st_mtime < MAX_AGE_SECONDS
        return False

    def read(self) -> Offer | None:
        with suppress(OSError, ValueError, IndexError):
            return Offer.model_validate_json(
                self._secrets.from_placeholders(self._path.read_text("utf-8"))
            )
        return None

    def write(self, offer: Offer) -> None:
        try:
            make_folder(self._path.parent)
            text = offer.model_dump_json(by_alias=True, exclude_none=True)
            write_text(self._path, self._secrets.to_placeholders(text), mode=0o600)
        except (OSError, ValueError) as error:
            logger.warning("Going on without the cache of servers: %s", error)


def note_new_sign_in() -> None:
    """Retire the cached offers of remote servers, as an account has changed."""
    if _sign_in_file().parent.exists():  # otherwise nothing is cached
        write_text(_sign_in_file(), token_hex(8), mode=0o600)


def _sign_in_file() -> Path:
    return cache_folder() / "servers" / "sign-in-v1"


def _depends_on_folder(entry: Entry) -> bool:
    """Return whether the cache key must include the working directory.

    A user-level server is the same in every folder, unless its command names a file there.
    """
    relative = [word for word in (entry.command, *entry.args) if word and not os.path.isabs(word)]
    names_a_file = any(os.path.exists(entry.cwd / word) for word in relative)
    return entry.client_settings.is_for_project or entry.cwd != Path.cwd() or names_a_file
