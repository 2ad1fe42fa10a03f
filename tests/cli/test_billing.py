"""The model of the providers' cache rules, on which `inspect` and the cost benchmark rest."""

import pytest

from palette.cli.billing import ANTHROPIC, GEMINI, OPENAI, PromptCache

MARK = {"cache_control": {"type": "ephemeral"}}
LONG = "word" * 2000


def bills(rules, *bodies):
    cache = PromptCache(rules)
    return [cache.bill(body) for body in bodies]


def claude(*messages, system=LONG, system_mark=MARK, **more):
    messages = [{"role": "user", "content": each} for each in messages]
    return {
        "system": [{"type": "text", "text": system, **system_mark}],
        "messages": messages,
        **more,
    }


def test_anthropic_caches_only_up_to_a_mark_and_charges_for_the_write():
    first, second = bills(ANTHROPIC, claude("a"), claude("b"))
    assert first.cost == pytest.approx(1.25 * first.written + first.uncached)
    assert second.read == first.written > 2000 and second.written == 0
    assert not bills(ANTHROPIC, *[claude("a", system_mark={})] * 2)[1].read


def test_a_prefix_under_the_minimum_is_not_cached():
    assert not bills(ANTHROPIC, *[claude("a", system="Short.")] * 2)[1].read
    small, large = ({"systemInstruction": text, "contents": ["a"]} for text in (LONG, 3 * LONG))
    assert [bool(each.read) for each in bills(GEMINI, small, small, large, large)] == [0, 0, 0, 1]


@pytest.mark.parametrize(("added", "is_read"), [(2, True), (25, False)])
def test_anthropic_looks_back_twenty_blocks(added, is_read):
    first, later = (claude(*["a"] * n, system_mark={}, **MARK) for n in (1, 1 + added))
    assert bool(bills(ANTHROPIC, first, later)[1].read) == is_read


def test_a_deferred_tool_costs_only_where_it_is_referred_to():
    tool = {"name": "pay", "description": LONG, "defer_loading": True}
    result = [{"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "pay"}]}]
    plain, uploaded, referred = bills(
        ANTHROPIC, claude("a"), claude("a", tools=[tool]), claude(result, tools=[tool])
    )
    assert uploaded.read == referred.read == plain.written
    assert uploaded.uncached < 20 < 2000 < referred.uncached


def test_openai_shares_a_prefix_only_at_a_breakpoint():
    def chat(*texts, **mark):
        system = [{"type": "text", "text": LONG, **mark}]
        return {"messages": [{"content": each} for each in (system, *texts)]}

    _, longer, other = bills(OPENAI, chat("a"), chat("a", "b"), chat("c"))
    assert longer.read and not other.read
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    assert bills(OPENAI, chat("a", **mark), chat("c", **mark))[1].read
    assert not bills(OPENAI, chat("a"), chat("a", "b") | {"tools": [{"name": "new"}]})[1].read
