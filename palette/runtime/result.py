"""The outcome of a call: `ToolResult` and its content parts."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from palette.runtime.approvals.pending import Pending
from palette.runtime.encoding import Text, encodable, with_json_text

ErrorCode = Literal[
    "unknown_tool", "not_unlocked", "invalid_arguments", "denied", "timeout", "failed"
]
"""The values of `ToolResult.error_code`."""

_MIN_ATTACHMENT_CHARS = 32
_IMAGE_MARK = '{"type":"image","data":'


class ToolError(Exception):
    """Raise it in a handler, guard or wrapper to tell the model why a call failed.

    For any other exception the model sees only the class name, as the message may contain a secret.
    """


class TextContent(BaseModel):
    """A text in a result."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["text"] = "text"
    text: Text


class ImageContent(BaseModel):
    """An image; `data` is base64."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["image"] = "image"
    data: str
    mime_type: str


class ToolResult(BaseModel):
    """The outcome of a call: `value` for programs, `text` and `content` for the model.

    Give any of the three; `text` and `content` are derived from the others when left out.

    Attributes:
        value: Any JSON value.
        text: The result as text.
        content: The result as text and images.
        error_code: None, or one of `unknown_tool`, `not_unlocked`, `invalid_arguments`, `denied`,
            `timeout` and `failed`.
        pending: Set on a `denied` result if an approval would let the call run.
        exception: What a handler, guard or wrapper raised. It is left out of dumps.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    value: Any = None
    text: Text = ""
    content: tuple[TextContent | ImageContent, ...] = ()
    error_code: ErrorCode | None = None
    pending: Pending | None = Field(default=None, exclude_if=lambda pending: pending is None)
    exception: SkipJsonSchema[BaseException | None] = Field(default=None, exclude=True, repr=False)

    @property
    def is_error(self) -> bool:
        """Whether there is an `error_code`."""
        return self.error_code is not None

    @classmethod
    def error(cls, code: ErrorCode, text: str) -> Self:
        """Make an error result, whose `text` tells the model what went wrong."""
        return cls(error_code=code, text=text)

    @model_validator(mode="after")
    def _derive(self) -> Self:
        value, encoded = with_json_text(self.value)
        text, content = self.text, self.content
        if not content:
            if not text and value is not None:
                text = value if isinstance(value, str) else encoded.decode()
            text = encodable(text)
            embedded_images = _images_in(value) if _IMAGE_MARK in text else ()
            content = (TextContent(text=text), *embedded_images)
        images = [part.data for part in content if part.type == "image"]
        if images:
            text = without_data(text, images)
            content = tuple(
                TextContent(text=without_data(part.text, images)) if part.type == "text" else part
                for part in content
            )
        text = text or "\n".join(part.text for part in content if part.type == "text")
        # Bypass `frozen`, as the result is still being built.
        vars(self).update(value=value, text=text, content=content)
        return self


def _images_in(value: Any) -> Iterator[ImageContent]:
    """Yield each serialised `ImageContent` inside a JSON value, at any depth."""
    nodes = [value]
    for node in nodes:  # a work list: children are appended below
        match node:
            case {"type": "image", "data": str(data), "mime_type": str(mime_type)}:
                yield ImageContent(data=data, mime_type=mime_type)
            case dict() | list():
                nodes += node.values() if isinstance(node, dict) else node


def without_data(text: str, attachments: Iterable[str]) -> str:
    """Return `text` without the base64 of these attachments, which no model can read."""
    for data in attachments:
        if len(data) >= _MIN_ATTACHMENT_CHARS:
            in_json = json.dumps(data)[1:-1]
            for encoded in (data, in_json, in_json.replace("/", r"\/")):  # PHP escapes slashes
                text = text.replace(encoded, "(attached)")
    return text
