"""Makes texts and JSON values safe to encode as UTF-8."""

import json
from typing import Annotated, Any

from pydantic import BeforeValidator
from pydantic_core import to_json, to_jsonable_python


def encodable(text: Any) -> Any:
    """Return text with `?` in place of each surrogate, which cannot be encoded as UTF-8."""
    may_have_surrogates = isinstance(text, str) and not text.isascii()
    return text.encode(errors="replace").decode() if may_have_surrogates else text


Text = Annotated[str, BeforeValidator(encodable)]


def as_json(value: Any) -> Any:
    """Return a copy of a value in JSON's types, which can be encoded as UTF-8."""
    return with_json_text(value)[0]


def with_json_text(value: Any) -> tuple[Any, bytes]:
    """Return `as_json(value)` and its text, which is what shows that it can be encoded."""
    try:
        plain = to_jsonable_python(value, inf_nan_mode="null")
        return plain, to_json(plain)
    except ValueError:  # the value may contain a lone surrogate, which only `json` accepts
        text = json.dumps(value, ensure_ascii=False, default=to_jsonable_python)
        plain = to_jsonable_python(json.loads(encodable(text)), inf_nan_mode="null")
        return plain, to_json(plain)
