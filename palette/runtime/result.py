"""What a call gives back."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import to_json, to_jsonable_python

ErrorCode = Literal[
    "unknown_tool", "not_unlocked", "invalid_arguments", "denied", "timeout", "failed"
]


class TextContent(BaseModel):
    """A text in a result."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["text"] = "text"
    text: str


class ImageContent(BaseModel):
    """An image; `data` is base64."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["image"] = "image"
    data: str
    mime_type: str


class Pending(BaseModel):
    """A call that waits for approval.

    Attributes:
        id: The call's id.
        name: The tool's registered name, also if the model went through `tool_call`.
        arguments: The validated arguments.
        reason: What the guards said in their `Ask`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    name: str
    arguments: dict[str, Any]
    reason: str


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
    text: str = ""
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
        value = to_jsonable_python(self.value, inf_nan_mode="null")
        text, content = self.text, self.content
        if content:
            text = text or "\n".join(part.text for part in content if part.type == "text")
        else:
            if not text and value is not None:
                text = value if isinstance(value, str) else to_json(value).decode()
            text = text.encode(errors="replace").decode()  # no wire takes a lone surrogate
            content = (TextContent(text=text),)
        # Past `frozen`: the result is still being built.
        vars(self).update(value=value, text=text, content=content)
        return self
