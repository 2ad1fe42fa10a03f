"""`palette eval` reads queries as people keep them."""

import json

import pytest

from palette import PaletteConfig
from palette.cli.evaluation import evaluate
from tests.helpers import runtime_with, tool

ROWS = [
    {"Question": "pay back, please", "Expected Tool": "refund"},
    {"Question": "count goods", "Expected Tool": ["mcp__shop__stock", "refund"]},
    {"Question": "bake bread", "Expected Tool": None},
]
FILES = {
    "list": json.dumps(ROWS, indent=2),
    "lines": "\r\n\r\n".join(map(json.dumps, ROWS)),
    "commas": 'id,QUERY,tools\n1,"pay back, please",refund\n2,count goods,"stock, refund"\n3,bake,',
    "semicolons": "\ufeffMy tests\r\n\r\nprompt;tool_name\r\npay back, please;refund\r\n;\r\n"
    "count goods;shop.stock|refund\r\nbake bread\r\n",
    "tabs": "query\trelevant\npay back\t['refund']\ncount goods\t['stock', 'refund']\nbake\t[]",
}


@pytest.fixture
def score(tmp_path):
    runtime = runtime_with(
        tool("mcp__shop__refund", "Pay a customer back."),
        tool("mcp__shop__stock", "Count goods."),
        tool("mcp__shop__find"),
        tool("mcp__wiki__find"),
    )

    def score(text):
        (path := tmp_path / "queries").write_bytes(text.encode())
        return evaluate(runtime, PaletteConfig(), str(path))

    return score


@pytest.mark.parametrize("form", FILES)
def test_each_form_gives_the_same_score(score, form):
    report = score(FILES[form])
    assert (report["queries"], report["hit@1"], report["mean_results_without_answer"]) == (2, 1, 0)
    assert report["remedies"] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("pay back,refund", "needs a header"),
        ("query,tool\npay, back,refund", "line 2: it has more cells"),
        ("query,tool\nlook,find", "line 2: 'find' may be mcp__shop__find or mcp__wiki__find"),
        ('[{"query": "a", "tool": 1}]', "entry 1: the query and its tools must be text"),
        ('{"query": "a", "tool": "refund"}\n\n{"tool": "refund"}', "line 3: query is missing"),
        ('{"query": "a", "tool": "refund"}\n{"tool": ', "line 2"),
    ],
)
def test_a_mistake_is_named_with_its_place(score, text, cause):
    with pytest.raises(ValueError, match=cause):
        score(text)


def test_many_misses_bring_the_remedies(score):
    remedies = " ".join(score("query,tool\nreimburse,refund")["remedies"])
    assert all(word in remedies for word in ("semantic", "hints", "journal"))
