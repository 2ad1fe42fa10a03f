"""The ids of agents that last for one run or call, and the lasting name in each."""

import re
from secrets import token_hex

_SUFFIX = re.compile(r":run-[0-9a-f]{12}\Z")


def new_run_id(name: str) -> str:
    return f"{name}:run-{token_hex(6)}"


def agent_name(id: str) -> str:
    """Return the name in a run's id. Any other id is its agent's name."""
    return _SUFFIX.sub("", id)
