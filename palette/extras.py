"""One line of advice in place of a missing extra's traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wraps the imports that `extra` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'pip install ".[{extra}]"'
        raise ModuleNotFoundError(
            f"This needs tool-palette[{extra}] ({error.name} is missing). In a clone: {advice}",
            name=error.name,
        ) from None
