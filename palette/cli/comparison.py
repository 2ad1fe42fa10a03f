"""Compares the cost of one conversation with and without a palette, for each provider."""

import asyncio
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from palette import Palette, PaletteConfig, Tool, ToolRuntime
from palette.cli.billing import PROVIDERS, Rules
from palette.cli.conversation import Assumptions, Exchange, cost_of, play
from palette.manager import TOOL_SEARCH, declared_size
from palette.session import Fixed, Growing, Listing, session_with

_WITHOUT, _GROWING, _FIXED = "without the palette", "with a growing list", "with a fixed list"
_SAMPLE_SIZES = (2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 125)
"""The numbers of tools at which to look for the break-even. A list holds 128."""


class _Comparison(NamedTuple):
    definition_bytes: int
    ways: dict[str, list[Exchange]]

    def relative_costs(self, rules: Rules) -> dict[str, float]:
        costs = {way: cost_of(exchanges, rules) for way, exchanges in self.ways.items()}
        return {way: cost / costs[_WITHOUT] for way, cost in costs.items()}


def compare(
    runtime: ToolRuntime, config: PaletteConfig, tools: list[Tool], assumptions: Assumptions
) -> dict[str, Any]:
    """Return the size of each way to hold the conversation, and each provider's verdict."""
    whole = _play_each_way(runtime, config, tools, assumptions)
    samples = []
    # A sample may lack the tools that `always_visible` names, and must hide those that it has.
    hiding = config.model_copy(update={"always_visible": [], "hide_above_bytes": 0})
    for size in (size for size in _SAMPLE_SIZES if size < len(tools)):
        sample, sample_runtime = _spread(tools, size), ToolRuntime()
        for tool in sample:
            sample_runtime.register(tool)
        samples.append(_play_each_way(sample_runtime, hiding, sample, assumptions))
    if len(tools) <= _SAMPLE_SIZES[-1]:
        samples.append(whole)
    return {
        "conversations": [
            {"way": way, "requests": len(exchanges), "bytes": sum(e.size for e in exchanges)}
            for way, exchanges in whole.ways.items()
        ],
        "providers": [
            _judge(rules._replace(read_price=assumptions.cached_price), whole, samples)
            for rules in PROVIDERS
        ],
    }


def _play_each_way(
    runtime: ToolRuntime, config: PaletteConfig, tools: list[Tool], assumptions: Assumptions
) -> _Comparison:
    needed = _spread(tools, assumptions.tasks)

    def played(settings: PaletteConfig, listing: Listing) -> list[Exchange]:
        with Palette(runtime, settings) as palette, runtime.agents.create("inspect") as agent:
            session = session_with(listing, palette, agent)
            return asyncio.run(play(palette, session, needed, assumptions.prompt_bytes))

    with runtime.filter_requests(lambda _, name: name != TOOL_SEARCH):
        without = played(PaletteConfig(keep=["*"]), Fixed(limit=math.inf))
    ways = {_WITHOUT: without, _GROWING: played(config, Growing()), _FIXED: played(config, Fixed())}
    return _Comparison(sum(map(declared_size, tools)), ways)


def _spread(tools: Sequence[Tool], count: int) -> list[Tool]:
    """Return `count` tools, evenly spaced through the list."""
    return [tools[(2 * at + 1) * len(tools) // (2 * count)] for at in range(count)]


def _judge(rules: Rules, whole: _Comparison, samples: list[_Comparison]) -> dict[str, Any]:
    costs = whole.relative_costs(rules)
    way = min(_FIXED, _GROWING, key=costs.__getitem__)
    losing = [each for each in samples if not _saves(each.relative_costs(rules)[way])]
    threshold = max((each.definition_bytes for each in losing), default=0)
    extra = len(whole.ways[way]) - len(whole.ways[_WITHOUT])
    requests = f"{extra} more request{'' if extra == 1 else 's'}"
    if _saves(costs[way]):
        verdict = (
            f"The palette saves {1 - costs[way]:.0%} {way}, for {requests}. Cheapest: "
            f"fixed={way == _FIXED}, and hide_above_bytes={threshold} for agents with fewer tools."
        )
    else:
        verdict = (
            f"No palette is cheapest. Even {way}, it costs {abs(costs[way] - 1):.0%} more and "
            f"takes {requests}."
        )
        if threshold >= whole.definition_bytes:
            verdict += f" To keep its rules and hide nothing, set hide_above_bytes={threshold}."
    return {
        "name": rules.name,
        "min_cached_tokens": rules.min_tokens,
        "write_price": rules.write_price,
        "relative_cost": costs,
        "cheapest": way if _saves(costs[way]) else _WITHOUT,
        "settings": {"fixed": way == _FIXED, "hide_above_bytes": threshold},
        "verdict": verdict,
    }


def _saves(relative_cost: float) -> bool:
    return relative_cost <= 0.995  # any smaller saving would be shown as 0%
