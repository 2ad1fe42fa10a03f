"""Behind the palette, each case ends as it does with the tools attached directly.

A case is a function named `case_...` in an adapter's folder. It plays one conversation by a route,
and returns what a user would notice. It declares any error that ends a run with `raises`.
"""

import importlib
from functools import cache
from pathlib import Path

import pytest

from tests.hosts import errors
from tests.hosts.script import FRAMEWORKS

REAL_CLIENT = [pytest.mark.external, pytest.mark.offline]


def cases(framework, route, marks=()):
    files = sorted((Path(__file__).parent / framework).glob("*_cases.py"))
    modules = [importlib.import_module(f"tests.hosts.{framework}.{file.stem}") for file in files]
    return [
        pytest.param(case, route, id=f"{framework}-{name[5:]}-{route}", marks=marks)
        for module in modules
        for name, case in vars(module).items()
        if name.startswith("case_")
    ]


CASES = [
    each
    for framework in FRAMEWORKS
    for each in (*cases(framework, "fixed"), *cases(framework, "growing", pytest.mark.slow))
]
if "strands" not in FRAMEWORKS:
    CASES += cases("claude_agent", "fixed", REAL_CLIENT)


def outcome(case, route):
    errors.raised.clear()
    noticed = case(route)
    assert {*errors.raised} == getattr(case, "errors", set())
    return noticed


@cache
def without_palette(case):
    return outcome(case, "plain")


@pytest.mark.parametrize(("case", "route"), CASES)
def test_each_case_has_the_same_outcome_as_without_the_palette(case, route):
    assert outcome(case, route) == without_palette(case)
