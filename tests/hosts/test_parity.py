"""Behind the palette, each case ends as it does with the tools attached directly.

A case plays one conversation by a route, and returns what a user would notice.
"""

import importlib
from functools import cache

import pytest

from tests.hosts.script import FRAMEWORKS

REAL_CLIENT = [pytest.mark.external, pytest.mark.offline]


def cases(framework, routes, marks=()):
    module = importlib.import_module(f"tests.hosts.parity.cases_{framework}")
    return [
        pytest.param(case, route, id=f"{name}-{route}", marks=marks)
        for name, case in vars(module).items()
        if name.startswith(f"{framework}_") and callable(case)
        for route in routes
    ]


CASES = [
    each
    for name in FRAMEWORKS
    for route, marks in (("fixed", ()), ("growing", pytest.mark.slow))
    for each in cases(name.partition("_")[0], [route], marks)
]
if "pydantic_ai" in FRAMEWORKS:
    CASES += [*cases("pydantic", ["toolset"]), *cases("claude", ["fixed"], REAL_CLIENT)]


@cache
def without_palette(case):
    return case("plain")


@pytest.mark.parametrize(("case", "route"), CASES)
def test_it_ends_as_without_the_palette(case, route):
    assert case(route) == without_palette(case)
