"""What the opaque token of a `Pending` holds.

Arguments, questions and the tenant are only hashed, so a token may go where they must not. It is
not signed: it guards against mix-ups by a host, and the host is trusted.
"""

import base64
import hashlib
import json
from functools import lru_cache

from pydantic import BaseModel, ConfigDict

_VERSION = "1."


class Token(BaseModel):
    """The facts that an approval is bound to.

    Attributes:
        key: The random value under which the approval is spent.
        call_id: The id of the call.
        tool: The tool's registered name.
        arguments: The `digest` of the validated arguments.
        questions: The `digest` of each question, and of all of them as one text.
        tenant: The `digest` of the tenant's key.
        has_named_tenant: Whether the agent had a `tenant=`.
        release: The earlier release that made the request, and whose idea of a tenant applies.
        label: What that release called the request in a framework's pause, if not by its key.
    """

    model_config = ConfigDict(frozen=True)

    key: str
    call_id: str
    tool: str
    arguments: str
    questions: tuple[str, ...] = ()
    tenant: str
    has_named_tenant: bool = False
    release: str = ""
    label: str = ""

    def encoded(self) -> str:
        text = json.dumps([*self.model_dump().values()], separators=(",", ":"))
        return _VERSION + base64.urlsafe_b64encode(text.encode()).decode()


@lru_cache(maxsize=256)
def decoded(text: str) -> Token | None:
    """Return what a token holds, or None if it is missing, damaged or of an unknown version."""
    if not text.startswith(_VERSION):
        return None
    try:
        values = json.loads(base64.urlsafe_b64decode(text.removeprefix(_VERSION)))
        return Token(**dict(zip(Token.model_fields, values, strict=True)))
    except (TypeError, ValueError):
        return None


def digest(value: object) -> str:
    """Hash a JSON value. Stored tokens depend on the result, so it must never change."""
    # A browser writes 1.0 as 1, so whole floats are hashed as integers.
    plain = json.loads(json.dumps(value), parse_float=_number)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:32]


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number
