"""Plays one task with a model, in each of the ways to give it tools."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from pydantic_ai import ModelMessage, ModelRequest, ToolReturnPart, UserPromptPart

from palette import Palette, PaletteConfig, Session, Tool, ToolCall, ToolRuntime
from palette.cli.model_eval.client import Answer, Client, Rejected
from palette.cli.queries import Labelled
from palette.manager import TOOL_SEARCH
from palette.session import Fixed, Listing, listing_for, session_with

ALL_TOOLS = "all tools"
MAX_REQUESTS = 5
"""For one task in one variant."""

_PROMPT = (
    "Do what the user asks with your tools. Make up any detail that is missing, and do not ask."
)
_NO_RESULT = "The call was accepted, but has no output. Go on with made-up details."


@dataclass
class Attempt:
    """What one task led to in one variant.

    Attributes:
        called: The tools that were called with valid arguments.
        rejection: Why the provider rejected a request, if it did.
    """

    called: list[str] = field(default_factory=list)
    is_right: bool = False
    answers: list[Answer] = field(default_factory=list)
    rejection: str | None = None


@dataclass
class Variant:
    name: str
    palette: Palette
    listing: Listing

    async def attempt(self, client: Client, task: Labelled) -> Attempt:
        """Let the model work until it has called a right tool, or stops calling."""
        attempt = Attempt()
        with self.palette.runtime.agents.create("eval", context=attempt) as agent:
            session = session_with(self.listing, self.palette, agent)
            try:
                await _converse(client, session, task, attempt)
            except Rejected as error:
                attempt.rejection = str(error)
        return attempt


@contextmanager
def open_variants(tools: Sequence[Tool], config: PaletteConfig) -> Iterator[list[Variant]]:
    """Yield the variants. Each has its own runtime, whose tools only note that they were called."""
    inert = [t.model_copy(update={"handler": _note, "loop": None}) for t in tools if not t.exempt]
    with ExitStack() as stack:

        def variant(name: str, settings: PaletteConfig, listing: Listing) -> Variant:
            runtime = ToolRuntime()
            for tool in inert:
                runtime.register(tool)
            return Variant(name, stack.enter_context(Palette(runtime, settings)), listing)

        plain = variant(ALL_TOOLS, PaletteConfig(keep=["*"]), Fixed(limit=math.inf))
        plain.palette.runtime.filter_requests(lambda _, name: name != TOOL_SEARCH)
        yield [
            plain,
            variant("palette", config, listing_for(fixed=True, small_model=False)),
            variant("small_model", config, listing_for(fixed=False, small_model=True)),
        ]


async def _converse(client: Client, session: Session, task: Labelled, attempt: Attempt) -> None:
    instructions = "\n\n".join(filter(None, [session.instructions, _PROMPT]))
    messages: list[ModelMessage] = [
        ModelRequest([UserPromptPart(task.query)], instructions=instructions)
    ]
    while len(attempt.answers) < MAX_REQUESTS and not attempt.is_right:
        answer = await client.ask(messages, session.schemas(task.query))
        attempt.answers.append(answer)
        if not (calls := answer.reply.tool_calls):
            return
        results = await session.answer([(c.tool_call_id, c.tool_name, c.args) for c in calls])
        attempt.is_right = not {*task.relevant}.isdisjoint(attempt.called)
        returns = [
            ToolReturnPart(call.tool_name, result["text"], call.tool_call_id)
            for call, result in zip(calls, results, strict=True)
        ]
        messages += [answer.reply, ModelRequest(returns, instructions=instructions)]


def _note(call: ToolCall) -> str:
    call.context.called.append(call.name)
    return _NO_RESULT
