"""The plugin's fixtures. Override `palette_config` to change the settings."""

from collections.abc import Callable, Iterator
from functools import partial

import pytest

from palette.manager import Palette, PaletteConfig
from palette.runtime import Agent, ToolRuntime
from palette.testing.assertions import assert_no_leaks, build_tree


@pytest.fixture
def runtime() -> Iterator[ToolRuntime]:
    """An empty runtime. Teardown fails if the test leaves a restriction or a receiver behind."""
    runtime = ToolRuntime()
    yield runtime
    assert_no_leaks(runtime)


@pytest.fixture
def palette_config() -> PaletteConfig:
    """The settings of the `palette` fixture."""
    return PaletteConfig()


@pytest.fixture
def palette(runtime: ToolRuntime, palette_config: PaletteConfig) -> Iterator[Palette]:
    """A palette loaded on `runtime`."""
    with Palette(runtime, palette_config) as palette:
        yield palette


@pytest.fixture
def agent_tree(runtime: ToolRuntime) -> Callable[..., dict[str, Agent]]:
    """`agent_tree("root/a/a1", "root/b")` creates four agents and returns them by id."""
    return partial(build_tree, runtime)
