"""A run's record: the JSON dict that an adapter stores with the framework's history.

It holds the session's state and the open approvals. The catalog is large, so only the record in
which it first appears has it.
"""

from collections.abc import Iterable, Mapping
from typing import Any

_CATALOG = "catalog"


class Records:
    """The records of one conversation.

    Attributes:
        latest: The latest record, with the catalog. It is empty if there is none.
    """

    def __init__(self, stored: Iterable[Any]) -> None:
        newest_first = sorted(filter(_is_record, stored), key=lambda r: -r["revision"])
        self._stored_catalog = next(filter(None, (r.get(_CATALOG) for r in newest_first)), None)
        self.latest: Mapping[str, Any] = (
            {**newest_first[0], _CATALOG: self._stored_catalog} if newest_first else {}
        )

    def state(self) -> dict[str, Any] | None:
        """Return the session's state. Records of version 1 had no "version" key."""
        return {"version": 1, **self.latest} if self.latest else None

    def revise(self, content: Mapping[str, Any]) -> None:
        self.latest = {"revision": self.latest.get("revision", 0) + 1, **content}

    def to_store(self, alone: bool) -> dict[str, Any]:
        """Return the latest record, as `Run.record` describes it."""
        record = dict(self.latest)
        catalog = record.pop(_CATALOG, None)
        if catalog and (alone or catalog != self._stored_catalog):
            record[_CATALOG] = catalog
        if not alone:
            self._stored_catalog = catalog
        return record


def _is_record(record: Any) -> bool:
    """Tell whether a value is a run's record, and not other data stored under the same key."""
    if not (isinstance(record, Mapping) and isinstance(record.get("revision"), int)):
        return False
    return "version" in record or isinstance(record.get("unlocked"), list)
