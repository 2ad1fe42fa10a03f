"""A model of how Anthropic, OpenAI and Gemini bill a request, by their documented cache rules.

A request is a sequence of blocks: the tools, then the system prompt, then the messages. A provider
caches the prefix that ends at a breakpoint, if that prefix is long enough, and a later request that
starts with a cached prefix pays little for it. Costs are in tokens of uncached input.

Tokens are estimated from the size of the JSON, and no cache entry expires.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

BYTES_PER_TOKEN = 4
OUTPUT_PRICE = 5

Json = Mapping[str, Any]


class Block(NamedTuple):
    content: Any
    is_breakpoint: bool = False


class Rules(NamedTuple):
    """One provider's cache rules. Prices are multiples of that of uncached input.

    Attributes:
        blocks: Splits a request's body into blocks.
        min_tokens: The shortest prefix that is cached.
        lookback: How many blocks before a breakpoint a cached prefix may end, if that is limited.
    """

    name: str
    blocks: Callable[[Json], list[Block]]
    min_tokens: int
    write_price: float
    read_price: float = 0.1
    lookback: int | None = None


class Bill(NamedTuple):
    """The input tokens of one request, and their cost."""

    read: float
    written: float
    uncached: float
    cost: float


class PromptCache:
    """The cache of one account, which bills each request in turn."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._prefixes: set[bytes] = set()

    def bill(self, body: Json) -> Bill:
        rules, blocks = self._rules, self._rules.blocks(body)
        data = [encoded(block.content) for block in blocks]
        ends = [size / BYTES_PER_TOKEN for size in accumulate(map(len, data))]
        digests = [*_running_digests(data)]
        marked = [at for at, block in enumerate(blocks) if block.is_breakpoint]
        breakpoints = [at for at in marked if ends[at] >= rules.min_tokens]
        reach = len(blocks) if rules.lookback is None else rules.lookback
        hits = [at for at, digest in enumerate(digests) if digest in self._prefixes]
        read = next(
            (ends[at] for at in reversed(hits) if any(0 <= b - at <= reach for b in breakpoints)), 0
        )
        written = ends[breakpoints[-1]] - read if breakpoints else 0
        uncached = ends[-1] - read - written
        self._prefixes.update(digests[at] for at in breakpoints)
        cost = read * rules.read_price + written * rules.write_price + uncached
        return Bill(read, written, uncached, cost)


def output_cost(reply: object) -> float:
    return OUTPUT_PRICE * len(encoded(reply)) / BYTES_PER_TOKEN


def encoded(item: object) -> bytes:
    """Return the item as compact JSON, without the escapes of quotes, which no model is given."""
    text = json.dumps(item, ensure_ascii=False, separators=(",", ":"))
    return text.replace('\\"', '"').encode(errors="replace")


def _running_digests(data: list[bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for each in data:
        digest.update(each)
        yield digest.digest()


def _anthropic_blocks(body: Json) -> list[Block]:
    """Only `cache_control` makes a breakpoint. A deferred tool counts where it is referred to."""
    tools = body.get("tools") or ()
    deferred = {tool["name"]: tool for tool in tools if tool.get("defer_loading")}

    def with_definitions(part: Json) -> Json:
        if not isinstance(inner := part.get("content"), list):
            return part
        return {**part, "content": [deferred.get(each.get("tool_name"), each) for each in inner]}

    parts = [
        *(tool for tool in tools if tool["name"] not in deferred),
        *_parts(body.get("system")),
        *(with_definitions(part) for each in body["messages"] for part in _parts(each["content"])),
    ]
    blocks = [_block(part, "cache_control") for part in parts]
    return _ending_in_breakpoint(blocks) if body.get("cache_control") else blocks


def _openai_blocks(body: Json) -> list[Block]:
    """The chat format. The end of the request is a breakpoint, and the host may mark others."""
    blocks = [Block(body.get("tools"))]
    for message in body["messages"]:
        blocks.append(Block({key: value for key, value in message.items() if key != "content"}))
        blocks += [
            _block(part, "prompt_cache_breakpoint") for part in _parts(message.get("content"))
        ]
    is_implicit = (body.get("prompt_cache_options") or {}).get("mode") != "explicit"
    return _ending_in_breakpoint(blocks) if is_implicit else blocks


def _gemini_blocks(body: Json) -> list[Block]:
    """Any prefix is cached without a mark. Gemini does not promise a hit, but this assumes one."""
    contents = [body.get("tools"), body.get("systemInstruction"), *body["contents"]]
    return [Block(each, is_breakpoint=True) for each in contents]


def _parts(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _block(part: Json, mark: str) -> Block:
    # The mark moves from request to request, and is no part of the prompt.
    return Block({key: part[key] for key in sorted(part) if key != mark}, bool(part.get(mark)))


def _ending_in_breakpoint(blocks: list[Block]) -> list[Block]:
    return [*blocks[:-1], blocks[-1]._replace(is_breakpoint=True)]


ANTHROPIC = Rules("Anthropic", _anthropic_blocks, min_tokens=1024, write_price=1.25, lookback=20)
"""The minimum is from 512 to 4,096 tokens, depending on the model."""
OPENAI = Rules("OpenAI", _openai_blocks, min_tokens=1024, write_price=1.25)
"""GPT-5.6 and later."""
GEMINI = Rules("Gemini", _gemini_blocks, min_tokens=4096, write_price=1)
"""Gemini 3.1 and later."""
PROVIDERS = (ANTHROPIC, OPENAI, GEMINI)
