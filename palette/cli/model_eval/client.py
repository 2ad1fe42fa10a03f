"""Asks a model through Pydantic AI, retries what may pass, and keeps count of the money."""

import asyncio
import os
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_ai import ModelMessage, ModelResponse
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelHTTPError, UserError
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.settings import ModelSettings

from palette import ToolSchema
from palette.cli.output import one_line
from palette.hosts.pydantic_ai.toolset import definition

_SETTINGS = ModelSettings(cache=True, max_tokens=4096)
_RETRY_DELAYS = (1, 4, 15, 45)
"""In seconds. Together they outlast a rate limit of a minute."""
_REJECTED = (400, 403, 413, 422)
_ABOUT_THE_KEY = re.compile(r"api[ _]key", re.IGNORECASE).search
_IS_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE).search


class Rejected(Exception):
    """The provider does not take this request, as when it is too long for the model."""


class Stop(Exception):
    """No further request is to be made, for the reason in the message."""


class Answer(NamedTuple):
    reply: ModelResponse
    seconds: float
    dollars: float | None
    """None if `genai-prices` does not know the model."""


class Client:
    def __init__(self, name: str, max_dollars: float) -> None:
        try:
            self._model = infer_model(name)
        except Exception as error:  # each provider's SDK has its own error for a missing key
            advice = "" if ":" in name else " Write it as provider:model."
            raise ValueError(f"Cannot use the model {name!r}: {_shown(error)}{advice}") from None
        self._name, self._max_dollars = name, max_dollars
        self.spent = 0.0

    async def ask(self, messages: list[ModelMessage], tools: Sequence[ToolSchema]) -> Answer:
        """Return the model's reply. Raises Rejected or Stop."""
        if self.spent >= self._max_dollars:
            raise Stop(f"The limit of ${self._max_dollars:g} is spent. Raise it with --max-cost.")
        parameters = ModelRequestParameters(function_tools=[*map(definition, tools)])
        delays = [*_RETRY_DELAYS]
        while True:
            try:
                return await self._ask_once(messages, parameters)
            except ModelHTTPError as error:
                self._raise_if_final(error, may_retry=bool(delays))
            except UserError as error:
                raise Rejected(_shown(error)) from None
            except Exception as error:  # whatever it is, the finished tasks are paid for
                raise Stop(f"{self._name} did not answer: {_shown(error)}") from None
            await asyncio.sleep(delays.pop(0))

    async def _ask_once(
        self, messages: list[ModelMessage], parameters: ModelRequestParameters
    ) -> Answer:
        start = time.perf_counter()
        reply = await model_request(
            self._model, messages, model_settings=_SETTINGS, model_request_parameters=parameters
        )
        seconds, dollars = time.perf_counter() - start, _price(reply)
        self.spent += dollars or 0
        return Answer(reply, seconds, dollars)

    def _raise_if_final(self, error: ModelHTTPError, may_retry: bool) -> None:
        status = error.status_code
        # The body is left out, as it may quote the key. Gemini answers a bad key with 400.
        is_about_key = status in _REJECTED and _ABOUT_THE_KEY(str(error.body))
        if status == 401 or is_about_key:
            raise Stop(
                f"The provider of {self._name} refused the API key ({status}). "
                "Check the environment variable that holds it."
            ) from None
        if status in _REJECTED:
            raise Rejected(f"{status}: {_shown(error.body)}") from None
        if not (may_retry and (status == 429 or status >= 500)):
            raise Stop(f"{self._name} answered {status}: {_shown(error.body)}") from None


def _price(reply: ModelResponse) -> float | None:
    try:
        return float(reply.cost().total_price) if reply.model_name else None
    except LookupError:
        return None


def _shown(error: object) -> str:
    """Return a provider's message as one line, without any secret from the environment."""
    text = str(error)
    for name, value in os.environ.items():
        if len(value) >= 8 and _IS_SECRET(name):
            text = text.replace(value, "***")
    return one_line(text, 300)
