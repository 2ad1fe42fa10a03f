"""A proxy for one of a framework's objects."""

from typing import Any


class StandIn:
    """Passes for `original`, also to `isinstance`. A subclass defines the methods that differ."""

    def __init__(self, original: Any) -> None:
        self.original = original

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.original.__class__

    def __getattr__(self, name: str) -> Any:
        if name == "original":  # a copy is being made
            raise AttributeError(name)
        return getattr(self.original, name)
