"""Tools made from a host's objects and functions, and agents that follow a host's signals."""

import gc
from typing import Annotated

import blinker
import pytest
from pydantic import BaseModel

from palette import Tool
from tests.helpers import sees


class Shop(BaseModel):
    tenant: str

    def stock(self, item: str) -> str:
        """Count an item."""
        return f"{self.tenant} has 7 {item}"

    async def refund(self, cents: int) -> int:
        return cents

    @property
    def secret(self):
        raise AssertionError("a property ran")

    def _wipe(self): ...


def test_an_objects_own_public_methods_become_tools(runtime, agent):
    before = sees(runtime, agent)
    with runtime.register_methods(Shop(tenant="acme"), prefix="shop_", scope=agent, group="shop"):
        assert {*sees(runtime, agent)} - {*before} == {"shop_stock", "shop_refund"}
        assert agent.execute_sync("shop_stock", {"item": "hats"}).text == "acme has 7 hats"
        assert sees(runtime) == before
    assert sees(runtime, agent) == before


def test_one_taken_name_registers_no_method(runtime):
    runtime.register(Tool(name="refund", handler=print))
    with pytest.raises(ValueError, match="refund"):
        runtime.register_methods(Shop(tenant="acme"))
    assert runtime.get("stock") is None


class Plain(list):
    connect, disconnect = list.append, list.remove

    def emit(self, *values, **named):
        for receiver in self:
            receiver(*values, **named)


def test_follow_takes_any_signal_with_connect_and_disconnect(runtime):
    started, ended = Plain(), Plain()
    with runtime.agents.follow(started, ended, lambda id: {"agent_id": id}):
        started.emit("a")
        assert "a" in runtime.agents
        ended.emit("a")
    with runtime.agents.follow(started, ended, lambda sender, run: {"agent_id": run}):
        started.emit(signal=started, sender=None, run="b")  # as Django sends
    assert [agent.id for agent in runtime.agents] == ["b"] and started == ended == []


def test_follow_keeps_working_after_its_handle_is_garbage_collected(runtime):
    runtime.agents.follow(started := blinker.Signal(), blinker.Signal())
    gc.collect()
    started.send(None, agent_id="a")
    assert "a" in runtime.agents


def injected():
    tools = pytest.importorskip("langchain_core.tools")
    from langchain_core.runnables import RunnableConfig
    from langgraph.prebuilt import InjectedState
    from pydantic_ai import RunContext

    marks = (tools.InjectedToolArg, tools.InjectedToolCallId, InjectedState("user"))
    return [*(Annotated[str, mark] for mark in marks), RunnableConfig | None, RunContext[str]]


def test_a_parameter_that_a_framework_would_inject_is_refused():
    for hint in injected():

        def balance(account): ...

        balance.__annotations__ = {"account": hint}
        with pytest.raises(ValueError, match="account is a dependency"):
            Tool.from_function(balance)


def test_a_dunder_parameter_is_never_offered_to_the_model(runtime):
    class Notes:
        def my_notes(self, topic: str, __user__: dict | None = None) -> str:
            return f"{topic} of {__user__}"

    with pytest.raises(ValueError, match="__user__ is a dependency"):
        runtime.register_methods(Notes())
    assert runtime.get("my_notes") is None
