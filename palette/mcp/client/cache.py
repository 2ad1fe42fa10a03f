"""Keeps what each server last offered, so that it need not run until it is called."""

import hashlib
import logging
from contextlib import suppress

from palette.files import write_text
from palette.folders import cache_folder
from palette.mcp.client.listing import Offer
from palette.mcp.entry import CHAIN, Entry

logger = logging.getLogger("palette")


class OfferCache:
    """One server's file. If it cannot be read or written, the server is simply started."""

    def __init__(self, entry: Entry) -> None:
        # Without the tools' filters, as the cache holds the whole offer.
        settings = entry.model_dump(
            include={"type", "command", "args", "cwd", "env", "url", "headers"}
        )
        settings["env"].pop(CHAIN, None)
        key = hashlib.sha256(ascii(settings).encode()).hexdigest()
        self._path = cache_folder() / "servers" / f"{key[:32]}.json"
        self._secrets = entry.secrets

    def read(self) -> Offer | None:
        with suppress(OSError, ValueError, IndexError):
            return Offer.model_validate_json(
                self._secrets.from_placeholders(self._path.read_text("utf-8"))
            )
        return None

    def write(self, offer: Offer) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            text = offer.model_dump_json(by_alias=True, exclude_none=True)
            write_text(self._path, self._secrets.to_placeholders(text), mode=0o600)
        except (OSError, ValueError) as error:
            logger.warning("Going on without the cache of servers: %s", error)
