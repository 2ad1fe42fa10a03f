"""A proxy for one of a framework's objects."""

from typing import Any


class StandIn:
    """A proxy for `original` that also passes `isinstance` checks. Subclasses override methods."""

    def __init__(self, original: Any) -> None:
        self.original = original

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.original.__class__

    def __getattr__(self, name: str) -> Any:
        if name == "original":  # not set yet while the proxy is being copied; avoid recursion
            raise AttributeError(name)
        return getattr(self.original, name)
