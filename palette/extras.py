"""Replaces the error from a missing or incompatible optional dependency with one line of advice."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from importlib.metadata import version
from typing import Any


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports that `extra` provides, so that a failure shows the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'pip install ".[{extra}]"'
        raise ModuleNotFoundError(
            f"This needs tool-palette[{extra}] ({error.name} is missing). In a clone: {advice}",
            name=error.name,
        ) from None


def require_names(distribution: str, *names: str) -> None:
    """Check that a framework still has the private names that its adapter uses.

    Args:
        distribution: The framework's name for `pip`.
        names: Each as `module:attribute.attribute`.

    Raises:
        ImportError: The installed release lacks one of the names.
    """
    for name in names:
        module, _, attributes = name.partition(":")
        try:
            reduce(_member, attributes.split("."), import_module(module))
        except (AttributeError, ImportError):
            raise ImportError(
                f"This adapter does not work with {distribution} {version(distribution)}, which "
                f"lacks {name}. Upgrade tool-palette, or install an earlier {distribution}."
            ) from None


def _member(owner: Any, name: str) -> Any:
    """Return `getattr(owner, name)`, or None for an attribute that the class sets in `__init__`."""
    code = getattr(owner.__init__, "__code__", None)
    return None if code and name in code.co_names else getattr(owner, name)
