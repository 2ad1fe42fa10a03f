import os
import socket

import pytest
from hypothesis import settings

from palette import Palette, PaletteConfig
from tests.helpers import CATALOGUE, ROOT, runtime_with, tool

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("fuzz", deadline=None, database=None, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

pytest_plugins = ["pytester", "tests.databases"]

# Subprocesses test this checkout too, not a copy that is installed.
os.environ["PYTHONPATH"] = str(ROOT)


def pytest_runtest_setup(item):
    if item.get_closest_marker("offline") and [n for _, n in socket.if_nameindex()] != ["lo"]:
        pytest.skip("Run it in a network namespace of its own, as .ci/run does.")


@pytest.fixture
def runtime():
    return runtime_with(*(tool(*entry) for entry in CATALOGUE.items()))


@pytest.fixture
def load(runtime):
    """Loads a palette with `read` as its baseline, and these settings."""
    loaded = []

    def load(**settings):
        loaded.append(Palette(runtime, PaletteConfig(**{"always_visible": ["read"], **settings})))
        loaded[-1].load()
        return loaded[-1]

    yield load
    for palette in loaded:
        palette.unload()


@pytest.fixture
def agent(runtime):
    return runtime.agents.create("agent")


@pytest.fixture
def family(runtime):
    parent = runtime.agents.create("parent")
    return parent, runtime.agents.create("a", parent), runtime.agents.create("b", parent)
