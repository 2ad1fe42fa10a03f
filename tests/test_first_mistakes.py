"""What a new user, or a model, gets wrong first is answered with the fix."""

import pytest
from blinker import Signal

from palette import Palette, Tool
from palette.code_mode import CodeMode
from palette.reload import Watcher
from palette.testing import RuntimeDriver


@pytest.mark.parametrize(
    ("translate", "advice"),
    [(None, "no parent_id"), (lambda _, **event: [*event.values()], "translate must return")],
)
def test_an_event_in_another_shape_makes_no_root(runtime, agent, translate, advice):
    with runtime.agents.follow(created := Signal(), Signal(), translate):
        with pytest.raises((ValueError, TypeError), match=advice):
            created.send(None, agent_id="child", parent=agent.id)
        assert "child" not in runtime.agents and agent.id in runtime.agents


def test_a_plain_function_as_a_handler():
    with pytest.raises(ValueError, match=r"Tool\.from_function"):
        Tool(name="add", handler=lambda a, b: a + b)


def test_a_guard_that_answers_yes_or_no(runtime):
    runtime.guard(lambda call: False)
    assert "None to allow" in runtime.execute_sync("read").text


def test_a_second_palette(runtime, load):
    load()
    with pytest.raises(ValueError, match="other palette"):
        Palette(runtime).load()


def test_async_functions_that_nothing_would_await(load):
    class Driver(RuntimeDriver):
        async def create(self, *arguments): ...

    with pytest.raises(TypeError, match="cannot be async"):
        Watcher(load(), on_reload=Driver.create)


@pytest.mark.parametrize(
    ("code", "advice"), [("tools.read()", "no `await`"), ("await tools.read('a')", "keyword")]
)
def test_a_programs_call_in_the_wrong_form(runtime, code, advice):
    with CodeMode(runtime):
        result = runtime.execute_sync("run_code", {"code": code})
    assert result.is_error and advice in result.text
