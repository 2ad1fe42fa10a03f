"""LangGraph replays a node's answers whenever it resumes. Each must reach only its own question."""

from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import InjectedToolCallId
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.types import Command, interrupt

from palette import Ask, Palette, PaletteConfig, ToolRuntime
from palette.hosts.langchain import PaletteMiddleware
from tests.helpers import spend_once
from tests.hosts.frameworks import Script, ScriptedChat

APPROVE = {"decisions": [{"type": "approve"}]}
REJECT = {"decisions": [{"type": "reject"}]}


def edit(cents):
    action = {"name": "pay", "args": {"cents": cents}}
    return {"decisions": [{"type": "edit", "edited_action": action}]}


class Host:
    """Plays each run in a new runtime, on one thread of a checkpointer."""

    def __init__(
        self, by_id, body=lambda: None, middleware=(), guard=None, result=lambda id: "paid"
    ):
        self.question, self.store, self.paid = "Pay?", spend_once(), []
        self._by_id, self._body, self._middleware = by_id, body, middleware
        self._guard, self._result = guard, result
        self._saver, self._model = InMemorySaver(), Script(("pay", {"cents": 5}))

    def start(self):
        return self.run({"messages": "Go."})

    def answer(self, answer):
        return self.run(Command(resume={self._pause.id: answer} if self._by_id else answer))

    def run(self, input):
        """Return what the graph asks, if anything."""

        def pay(cents: int, id: Annotated[str, InjectedToolCallId]):
            """Pay."""
            self._body()
            self.paid.append(cents)
            return self._result(id)

        runtime = ToolRuntime(spend_approval=self.store)
        runtime.guard(lambda call: self.question and Ask(self.question))
        if self._guard:
            runtime.guard(self._guard)
        with Palette(runtime, PaletteConfig(keep=["*"])) as palette:
            middleware = [PaletteMiddleware(palette, tools=[pay]), *self._middleware]
            model = ScriptedChat(script=self._model)
            graph = create_agent(model, middleware=middleware, checkpointer=self._saver)
            state = graph.invoke(input, {"configurable": {"thread_id": "1"}})
        self.results = [each for each in state["messages"] if each.type == "tool"]
        [self._pause] = state.get("__interrupt__", [None])
        return self._pause and self._pause.value


pytestmark = pytest.mark.parametrize("by_id", [False, True])


@pytest.mark.parametrize(("second", "paid"), [(REJECT, []), (edit(1), [1]), (APPROVE, [5])])
def test_an_answer_that_raised_is_forgotten(by_id, second, paid):
    (host := Host(by_id)).start()
    store, host.store = host.store, None
    with pytest.raises(ValueError, match="one store"):
        host.answer(edit(99))
    host.store = store
    assert not host.answer(second)
    assert host.paid == paid


def test_an_edit_is_kept_through_a_further_question(by_id):
    (host := Host(by_id)).start()
    host.question = "Pay that much?"
    [request] = host.answer(edit(99))["action_requests"]
    assert (request["args"], host.paid) == ({"cents": 99}, [])
    assert not host.answer(APPROVE)
    assert host.paid == [99]


RESULTS = {
    "text": lambda id: "paid",
    "blocks": lambda id: [{"type": "text", "text": "paid"}],
    "command": lambda id: Command(update={"messages": [ToolMessage("paid", tool_call_id=id)]}),
}


@pytest.mark.parametrize("form", RESULTS)
@pytest.mark.parametrize(
    ("answer", "notice"),
    [(APPROVE, ""), (edit(7), 'A reviewer changed the arguments of this call to {"cents": 7}.\n')],
)
def test_the_model_is_told_of_an_edit(by_id, form, answer, notice):
    (host := Host(by_id, result=RESULTS[form])).start()
    host.answer(answer)
    assert [each.text for each in host.results] == [f"{notice}paid"]


def test_an_answer_to_the_tool_does_not_approve_a_guards_new_question(by_id):
    host = Host(by_id, body=lambda: interrupt("May the sub-agent go on?"))
    host.question = None
    host.start()
    host.question = "Pay?"
    [request] = host.answer(APPROVE)["action_requests"]
    assert (request["description"], host.paid) == ("Pay?", [])


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_tool_goes_on_after_its_own_interrupts_and_repeats_no_task(by_id, is_guarded):
    reserved, heard = [], []

    @task
    def reserve():
        reserved.append("once")

    def body():
        reserve().result()
        heard[:] = interrupt("First?"), interrupt("Second?")

    host = Host(by_id, body)
    host.question = "Pay?" if is_guarded else None
    asked = host.start()
    assert (host.answer(edit(7)) if is_guarded else asked) == "First?"
    assert host.answer(REJECT) == "Second?"
    assert not host.answer("yes")
    assert (reserved, heard, host.paid) == (["once"], [REJECT, "yes"], [7 if is_guarded else 5])


@pytest.mark.parametrize(("later", "paid"), [("Pay?", [5]), ("Pay, although overdrawn?", [])])
def test_a_guards_own_interrupt_neither_loses_nor_widens_an_approval(by_id, later, paid):
    host = Host(by_id, guard=lambda call: None if interrupt("Go on?") == "yes" else "No.")
    assert host.start() == "Go on?"
    assert host.answer("yes")["action_requests"]
    host.question = later
    assert host.answer(APPROVE) == "Go on?"
    asked = host.answer("yes")
    assert host.paid == paid
    assert paid or asked["action_requests"][0]["description"] == later


@pytest.mark.parametrize(("first", "cents"), [(APPROVE, 5), (edit(7), 7)])
def test_each_retry_of_a_failed_call_needs_its_own_approval(by_id, first, cents):
    failures = [ConnectionError()]

    def body():
        if failures:
            raise failures.pop()

    host = Host(by_id, body, [ToolRetryMiddleware(initial_delay=0)])
    host.start()
    [request] = host.answer(first)["action_requests"]
    assert (request["args"], host.paid) == ({"cents": cents}, [])
    assert not host.answer(APPROVE)
    assert host.paid == [cents]


def test_resuming_without_an_answer_approves_nothing(by_id):
    (host := Host(by_id)).start()
    assert host.run(None)
    host.question = "Pay, although the account is overdrawn?"
    assert host.answer(APPROVE)
    assert host.run(None) and not host.paid


RESUMES = {
    "plainly": lambda graph, thread, _: graph.invoke(None, thread),
    "in a chain": lambda graph, thread, _: RunnableLambda(
        lambda _: graph.invoke(None, thread)
    ).invoke("Go on."),
    "with an answer to another request": lambda graph, thread, earlier: graph.invoke(
        Command(resume={earlier.id: REJECT}), thread
    ),
}


@pytest.mark.parametrize("resume", RESUMES)
def test_resuming_without_an_answer_approves_nothing_in_a_sub_agent(by_id, resume):
    paid = []

    def pay(cents: int) -> None:
        """Pay."""
        paid.append(cents)

    def delegate() -> None:
        """Have the clerk pay."""
        model = ScriptedChat(script=clerk)
        middleware = [PaletteMiddleware(palette, tools=[pay])]
        create_agent(model, middleware=middleware).invoke({"messages": "Go."})

    runtime, thread = ToolRuntime(), {"configurable": {"thread_id": "1"}}
    runtime.guard(lambda call: Ask("Pay?"))
    clerk = Script(("pay", {"cents": 5}), ("pay", {"cents": 500}))
    model = ScriptedChat(script=Script(("delegate", {})))
    lead = create_agent(model, [delegate], checkpointer=InMemorySaver())
    with Palette(runtime, PaletteConfig(keep=["*"])) as palette:
        [pause] = lead.invoke({"messages": "Go."}, thread)["__interrupt__"]
        lead.invoke(Command(resume={pause.id: APPROVE} if by_id else APPROVE), thread)
        assert RESUMES[resume](lead, thread, pause)["__interrupt__"]
    assert paid == [5]
