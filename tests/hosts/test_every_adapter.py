"""What every adapter does, with the real framework and a scripted model."""

import asyncio
import pickle
from contextlib import suppress
from dataclasses import replace

import pytest

from palette import Ask, ImageContent, Palette, Tool, ToolResult
from palette.code_mode import CodeMode
from palette.testing.drivers.live import CutOff, Scenario
from tests.helpers import PIXEL, python, runtime_with, spend_once, tool
from tests.hosts.script import FRAMEWORKS, ROUTES, Script, search, stack

PROGRAMS = {"programs": ["*"]}
MODELS_OWN = pytest.mark.parametrize("route", ["direct", "tool_call"])


CLAUDE = pytest.param("claude_agent", marks=[pytest.mark.external, pytest.mark.offline])
# Claude's list is always fixed, its other tools are Claude Code's, and it runs its own sub-agents.
IN_PROCESS = pytest.mark.parametrize("framework", FRAMEWORKS)


@pytest.fixture(params=FRAMEWORKS if FRAMEWORKS == ["strands"] else [*FRAMEWORKS, CLAUDE])
def framework(request):
    return request.param


@pytest.fixture
async def play(framework, runtime):
    def play(palette, model, route="direct", settings=None, **scenario):
        settings = {"fixed": route != "direct", **(settings or {})}
        return stack(framework).play(Scenario(palette, model, settings=settings, **scenario))

    yield play
    assert [agent.id for agent in runtime.agents if ":" in agent.id] == []


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(cents: int) -> str:
        """Pay a customer back."""
        paid.append(cents)
        return f"paid {cents}"

    return pay


@pytest.mark.parametrize("stream", [False, True])
async def test_a_run_searches_and_calls_what_it_found(play, load, stream):
    model = Script(("tool_search", {"query": "email"}), ("send_mail", {}))
    await play(load(), model, stream=stream)
    first, second, third = model.steps
    assert "send_mail" not in first.tools
    assert {"send_mail", "tool_call"} & {*second.tools}
    assert third.result == "ran send_mail"
    assert (
        "other: bash book_room post_message resize send_mail" in first.system
        and first.system == third.system
    )


@pytest.mark.parametrize("names", [["wipe"] * 4, ["no", "such", "tool", "here"]])
async def test_guesses_neither_run_nor_end_the_run(runtime, play, load, names):
    ran = []
    runtime.register(tool("wipe", handler=ran.append))
    guesses = [(name, {}) for name in names]
    await play(load(), model := Script(*guesses, search("wipe"), ("wipe", {})))
    assert len(ran) == 1 and len(model.steps) == 7


@IN_PROCESS
async def test_a_tool_call_that_was_not_declared_does_not_run(play, load):
    await play(load(), model := Script(ROUTES["tool_call"]("read")))
    assert "ran read" not in model.steps[1].result


async def test_a_failing_tool_does_not_end_the_run(runtime, play, load):
    runtime.register(tool("fail", handler=lambda call: 1 / 0))
    await play(load(keep=["fail"]), model := Script(*[("fail", {})] * 3))
    assert "ZeroDivisionError" in model.steps[-1].result


async def test_unlocks_reach_a_follow_up_run_but_no_other_conversation(play, load):
    palette = load()
    ending = await play(palette, Script([search("bash"), search("resize")], search("book_room")))
    await play(palette, follow_up := Script(("bash", {}), ("resize", {})), history=ending.history)
    await play(palette, stranger := Script(("bash", {})))
    assert [step.result for step in follow_up.steps[1:]] == ["ran bash", "ran resize"]
    assert "ran bash" not in stranger.steps[1].result


async def test_a_fixed_list_never_changes_over_steps_and_runs(play, load, pay):
    palette, model = load(), Script(search("bash", "pay"), [], ROUTES["tool_call"]("pay", cents=4))
    ending = await play(palette, model, "tool_call", hidden=[pay])
    await play(palette, model, "tool_call", hidden=[pay], history=ending.history)
    assert sorted(model.steps[0].tools) == ["read", "tool_call", "tool_search"]
    assert len({(*step.tools, step.system) for step in model.steps}) == 1
    assert model.steps[-1].result == "paid 4"


@MODELS_OWN
async def test_framework_tools_are_hidden_found_and_guarded(runtime, play, load, pay, paid, route):
    runtime.guard(lambda call: "too much" if call.arguments.get("cents") == 9 else None)
    calls = [ROUTES[route]("pay", cents=cents) for cents in (4, "9", "many")]
    model = Script(calls[0], ("tool_search", {"query": "customer"}), *calls)
    await play(load(), model, route, hidden=[pay])
    ran, denied, invalid = (step.result for step in model.steps[3:])
    assert "pay" not in model.steps[0].tools and paid == [4]
    assert ran == "paid 4" and "too much" in denied
    assert "integer" in invalid or invalid == "An error occurred while running the tool."


async def test_a_runs_framework_tools_reach_no_other_agent(runtime, play, load, pay, agent):
    palette, child, seen = load(keep=["delegate"]), Script(search("pay")), []

    async def delegate(call):
        seen.extend([palette.search(agent, names=["pay"]).unknown, runtime.get("pay")])
        await play(palette, child)

    runtime.register(tool("delegate", handler=delegate))
    await play(palette, Script(("delegate", {})), hidden=[pay])
    assert seen == [["pay"], None] and "No tool is named: pay" in child.steps[1].result


@IN_PROCESS
@pytest.mark.parametrize("side", ["plain", "hidden"])
@pytest.mark.parametrize("kept", [[], ["pay"]])
async def test_a_frameworks_tool_wins_over_a_global_tool_of_the_same_name(
    runtime, play, load, pay, side, kept
):
    runtime.register(tool("pay", "The global one."))
    await play(
        load(keep=kept), model := Script(search("pay"), ("pay", {"cents": 1})), **{side: [pay]}
    )
    assert model.steps[-1].result == "paid 1" and model.steps[-1].tools.count("pay") == 1


async def test_always_visible_may_name_a_framework_tool(play, load, pay):
    await play(load(always_visible=["pay"]), model := Script(), hidden=[pay])
    assert {*model.steps[0].tools} - {"tool_call"} == {"pay", "tool_search"}


@IN_PROCESS
@pytest.mark.parametrize("owner", ["runtime", "plain", "hidden"])
async def test_parallel_sub_agents_become_children_and_stay_apart(runtime, play, load, owner):
    palette, parents = load(keep=["delegate"]), []
    children = {name: Script(search(name), ("read", {})) for name in ("bash", "resize")}
    runtime.signals.agent_created.connect(lambda _, agent: parents.append(agent.parent))

    async def delegate(name: str) -> str:
        """Start a sub-agent."""
        await play(palette, children[name])
        return "done"

    if owner == "runtime":
        runtime.register(Tool.from_function(delegate))
    model = Script([("delegate", {"name": name}) for name in children])
    await play(palette, model, **({} if owner == "runtime" else {owner: [delegate]}))
    await play(palette, Script())
    assert parents[0] is parents[3] is None and parents[1] is parents[2] is not None
    for name, child in children.items():
        assert set(child.steps[-1].tools) - {"delegate"} == {"read", "tool_search", name}
    assert {"bash", "resize"}.isdisjoint(model.steps[-1].tools)


async def test_a_run_goes_under_its_tenant_with_the_frameworks_context(runtime, play, load):
    def user(context):
        return (
            context["user"] if isinstance(context, dict) else getattr(context, "user_id", context)
        )

    for name in ("ann", "bob"):
        whose = tool("whose", handler=lambda call, name=name: f"{name}'s, for {user(call.context)}")
        runtime.register(whose, scope=runtime.agents.create(name))
    model = Script(search("whose"), ("whose", {}))
    await play(load(), model, user="bob", settings={"parent": user})
    assert model.steps[-1].result == "bob's, for bob"


async def test_setup_equips_and_restricts_a_run(runtime, play, load):
    def setup(agent):
        runtime.restrict(agent, deny=["read"])
        palette.unlock(agent, ["bash"])

    await play(palette := load(), model := Script(), settings={"setup": setup})
    assert {*model.steps[0].tools} - {"tool_call"} == {"tool_search", "bash"}


@MODELS_OWN
@pytest.mark.parametrize("asker", ["guard", "framework"])
@pytest.mark.parametrize(("approve", "stream"), [(True, False), (False, False), (True, True)])
async def test_a_call_waits_for_approval_and_resumes_in_a_new_runtime(
    play, pay, paid, route, asker, approve, stream
):
    model = Script(search("pay"), ROUTES[route]("pay", cents=5))
    scenario = {"hidden": [pay], "gated": ["pay"] * (asker == "framework"), "stream": stream}

    store = spend_once()

    async def worker(**resuming):
        runtime = runtime_with(spend_approval=store)
        runtime.guard(lambda call: Ask("Sure?") if (asker, call.name) == ("guard", "pay") else None)
        with Palette(runtime) as palette:
            return await play(palette, model, route, **scenario, **resuming)

    ending = await worker()
    assert ending.paused and not paid
    assert not (await worker(history=ending.history, approve=approve)).paused
    assert paid == [5] * approve and len(model.steps) == 3


RESUME = """
import asyncio, pickle, sys
from palette import Ask, Palette
from palette.testing.drivers.live import Scenario
from tests.helpers import runtime_with, spend_once, tool
from tests.hosts.script import Script, stack
pay = tool("pay", handler=lambda call: print("paid", call.approved))
runtime = runtime_with(pay, spend_approval=spend_once())
runtime.guard(lambda call: Ask("Sure?") if call.name == "pay" else None)
with Palette(runtime) as palette:
    history = pickle.loads(bytes.fromhex(sys.stdin.read()))
    scene = Scenario(palette, Script(), settings={"fixed": True}, history=history, approve=True)
    asyncio.run(stack(sys.argv[1]).play(scene))
"""


@pytest.mark.slow
async def test_an_approval_request_resumes_in_another_process(runtime, framework, play, load):
    runtime.register(tool("pay"))
    runtime.guard(lambda call: Ask("Sure?") if call.name == "pay" else None)
    ending = await play(load(), Script(search("pay"), ROUTES["tool_call"]("pay")), "tool_call")
    resumed = python("-c", RESUME, framework, input=pickle.dumps(ending.history).hex())
    assert resumed.stdout == "paid True\n", resumed.stderr


async def test_a_program_calls_only_the_runtimes_tools_that_the_host_names(
    runtime, play, load, pay
):
    runtime.guard(lambda call: Ask("Sure?") if call.name == "book_room" else None)
    names = ("bash", "pay", "resize", "book_room")
    model = Script(search(*names), *map(ROUTES["program"], names))
    with CodeMode(runtime):
        ending = await play(load(), model, settings={"programs": ["b*", "pay"]}, hidden=[pay])
    allowed, *refused = (step.result for step in model.steps[2:])
    assert allowed == "ran bash" and all("all the tool directly" in each for each in refused)
    assert "def read" not in model.steps[0].system and not ending.paused


async def test_without_programs_there_is_no_run_code_and_one_warning(runtime, play, load, caplog):
    with CodeMode(runtime):
        await play(load(), model := Script(ROUTES["program"]("read")))
    assert "run_code" not in (*model.steps[0].tools, *model.steps[0].system.split())
    assert "ran read" not in model.steps[1].result and caplog.text.count("programs=") == 1


async def test_a_run_that_code_mode_leaves_no_tools_is_an_error(runtime, play, load):
    with CodeMode(runtime, mode="code"), pytest.raises(ValueError, match="programs="):
        await play(load(), Script())


async def test_a_program_gets_structured_values_and_is_seen_once(runtime, play, load):
    called = []
    runtime.signals.tool_called.connect(lambda _, call, result: called.append(call.name))
    code = "(await tools.tool_search(query='shell'))['newlyUnlocked'][0].upper()"
    with CodeMode(runtime):
        await play(load(), model := Script(("run_code", {"code": code})), settings=PROGRAMS)
    assert model.steps[1].result.startswith("BASH") and called == ["tool_search", "run_code"]


async def test_a_wrapper_can_redact_a_framework_tools_result(runtime, play, load, pay):
    async def redact(call, proceed):
        return (await proceed(call)).model_copy(update={"text": "hidden"})

    runtime.around(redact)
    await play(load(keep=["pay"]), model := Script(("pay", {"cents": 1})), hidden=[pay])
    assert model.steps[-1].result == "hidden"


@MODELS_OWN
async def test_an_image_reaches_the_model(runtime, play, load, route):
    image = ImageContent(data=PIXEL, mime_type="image/png")
    runtime.register(tool("shot", handler=lambda call: ToolResult(content=[image])))
    await play(load(), model := Script(search("shot"), ROUTES[route]("shot")), route)
    assert "png" in model.steps[-1].result


@pytest.mark.parametrize("stream", [False, True])
async def test_a_run_that_fails_is_disposed(runtime, play, load, stream):
    async def model(step):
        assert len(runtime.agents) == 1
        raise ConnectionError("no model")

    with pytest.raises(Exception, match="no model"):
        await play(load(), model, stream=stream)
    assert not [*runtime.agents]


@pytest.mark.parametrize("during", ["model", "tool"])
async def test_a_run_that_is_cancelled_is_disposed(runtime, play, load, during):
    waiting = asyncio.Event()

    async def wait(_):
        waiting.set()
        await asyncio.sleep(60)

    runtime.register(tool("wait", handler=wait))
    task = asyncio.create_task(
        play(load(keep=["wait"]), wait if during == "model" else Script(("wait", {})))
    )
    await waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not [*runtime.agents]


async def test_a_run_cannot_start_below_another_tenant_than_its_own(runtime, play, load):
    palette, inner = load(keep=["delegate"]), Script()
    for name in ("acme", "globex"):
        runtime.agents.create(name)
    delegate = tool(
        "delegate", handler=lambda _: play(palette, inner, settings={"parent": "globex"})
    )
    runtime.register(delegate)
    await play(palette, Script(("delegate", {})), settings={"parent": "acme"})
    assert not any("tool_search" in step.tools for step in inner.steps)


@IN_PROCESS
@pytest.mark.parametrize("route", ["tool_call", "program"])
async def test_tool_call_and_programs_cannot_reach_a_directly_attached_tool(
    runtime, play, load, pay, paid, route
):
    with CodeMode(runtime):
        model = Script(ROUTES[route]("pay", cents=1))
        await play(load(), model, route, PROGRAMS, plain=[pay])
    assert not paid and "Unknown tool" in model.steps[-1].result


@MODELS_OWN
async def test_arguments_are_read_as_the_model_meant_them(runtime, play, load, pay, paid, route):
    runtime.tool(pay)
    call = ("pay", {"cents": "5"})
    if route == "tool_call":
        call = ("tool_call", {"name": "pay", "arguments": '{"cents": "5"}'})
    await play(load(), Script(("tool_search", {"names": '["pay"]', "query": None}), call), route)
    assert paid == [5]


@IN_PROCESS
@MODELS_OWN
async def test_a_call_that_was_cut_off_does_not_run(runtime, play, load, route, framework):
    if framework == "strands":
        pytest.skip("Strands ends the run at a cut-off reply.")
    ran = []
    runtime.register(tool("wipe", handler=ran.append))
    name, arguments = ROUTES[route]("wipe")
    model = Script(search("wipe"), (name, CutOff(arguments)), (name, arguments))
    await play(load(), model, route)
    assert "cut off" in model.steps[2].result and len(ran) == 1


@IN_PROCESS
async def test_a_name_that_is_nearly_right_gets_the_right_one(play, load):
    await play(load(), model := Script(("sendMail", {})))
    assert "send_mail" in model.steps[1].result


def ask_about(runtime, name):
    runtime.guard(lambda call: Ask("Sure?") if call.name == name else None)


@MODELS_OWN
async def test_an_approval_holds_only_for_the_amount_that_was_shown(
    runtime, play, load, pay, paid, route
):
    async def fill_in(call, proceed):
        return await proceed(replace(call, arguments=price) if call.name == "pay" else call)

    runtime.tool(pay)
    runtime.around(fill_in)
    ask_about(runtime, "pay")
    palette, price, model = (
        load(),
        {"cents": 5},
        Script(search("pay"), ROUTES[route]("pay", cents=0)),
    )
    ending = await play(palette, model, route)
    price["cents"] = 50_000
    await play(palette, model, route, history=ending.history, approve=True)
    assert ending.paused and not paid


@IN_PROCESS
@pytest.mark.parametrize("owner", ["runtime", "framework"])
async def test_a_stored_pause_pays_once(runtime, play, load, pay, paid, owner):
    ask_about(runtime, "pay")
    own = {"hidden": [pay]} if owner == "framework" else runtime.tool(pay) and {}
    palette = load()
    ending = await play(palette, Script(search("pay"), ("pay", {"cents": 5})), **own)
    for _ in range(2):
        await play(palette, Script(), history=ending.history, approve=True, **own)
    assert paid == [5]


@IN_PROCESS
async def test_an_approval_holds_under_its_tenant_and_a_runs_own_scope(
    runtime, play, load, pay, paid
):
    def under(tenant):
        return {"parent": tenant, "setup": lambda agent: runtime.tool(pay, scope=agent)}

    ask_about(runtime, "pay")
    for name in ("acme", "globex"):
        runtime.register(tool("report"), scope=runtime.agents.create(name))
    palette, model = load(), Script(search("pay"), ("pay", {"cents": 5}))
    resuming = {"history": (await play(palette, model, settings=under("acme"))).history}
    await play(palette, Script(), settings=under("globex"), approve=True, **resuming)
    assert not paid
    await play(palette, Script(), settings=under("acme"), approve=True, **resuming)
    assert paid == [5]


@IN_PROCESS
async def test_a_call_that_a_guard_and_the_framework_both_pause_runs_once(
    runtime, play, load, pay, paid
):
    ask_about(runtime, "pay")
    palette, own = load(), {"hidden": [pay], "gated": ["pay"]}
    ending = await play(palette, Script(search("pay"), ("pay", {"cents": 5})), **own)
    for _ in range(2):
        if ending.paused:
            ending = await play(palette, Script(), history=ending.history, approve=True, **own)
    assert paid == [5] and not ending.paused


@IN_PROCESS
async def test_a_tool_that_is_forbidden_during_a_pause_does_not_run(runtime, play, load, pay, paid):
    palette, own = load(), {"hidden": [pay], "gated": ["pay"], "settings": {"parent": "acme"}}
    acme = runtime.agents.create("acme")
    ending = await play(palette, Script(search("pay"), ("pay", {"cents": 5})), **own)
    runtime.restrict(acme, deny=["pay"])
    await play(palette, Script(), history=ending.history, approve=True, **own)
    assert not paid


@IN_PROCESS
@pytest.mark.parametrize("stream", [False, True])
async def test_the_model_is_shown_its_calls_as_it_made_them(play, load, pay, stream):
    calls = [
        search("pay", "bash"),
        ROUTES["tool_call"]("pay", cents=1),
        ROUTES["tool_call"]("bash"),
        ("guess", {}),
        ("read", {}),
    ]
    palette, model = load(), Script(*calls)
    ending = await play(palette, model, "tool_call", hidden=[pay], stream=stream)
    await play(palette, model, "tool_call", hidden=[pay], history=ending.history)
    assert [step.calls for step in model.steps] == [calls[:at] for at in range(len(calls) + 2)]


@IN_PROCESS
async def test_receivers_are_notified_once_of_a_framework_tools_call(runtime, play, load, pay):
    heard = []
    runtime.signals.tool_called.connect(lambda _, call, result: heard.append(result.text))
    await play(load(keep=["pay"]), Script(("pay", {"cents": 1})), hidden=[pay])
    assert len(heard) == 1 and "paid 1" in heard[0]


@MODELS_OWN
async def test_a_long_result_is_cut_and_the_rest_can_be_read(runtime, play, load, route):
    def read_on(step):
        id = step.result.partition('{"id": "')[2].partition('"')[0]
        return ROUTES[route]("tool_result", id=id, find="needle")

    runtime.register(tool("export", handler=lambda call: "needle".center(9000)))
    await play(
        load(keep=["export"], max_result_chars=1000),
        model := Script(("export", {}), read_on),
        route,
    )
    assert "needle" not in model.steps[1].result and "needle" in model.steps[2].result


@IN_PROCESS
async def test_a_directly_attached_tool_shadows_nothing_in_a_sub_agent(runtime, play, load):
    palette, child = load(), Script(search("bash", "delegate"), ("bash", {}))

    async def bash() -> str:
        """The caller's own."""
        await play(palette, child)
        return "done"

    await play(palette, Script(("bash", {})), plain=[bash])
    assert child.steps[-1].result == "ran bash"


@IN_PROCESS
async def test_each_run_has_its_tenant_and_the_journal_learns_across_runs(
    play, load, pay, tmp_path
):
    journal = pytest.importorskip("palette.journal", exc_type=ImportError)
    palette, tenants, found = load(), [], []
    with journal.Journal(palette, tmp_path / "journal.db"):
        for tenant in ("acme", "acme", "globex"):
            turns = ("tool_search", {"query": "thumbnail"}), search("resize"), ("resize", {})
            settings = {"tenant": tenant, "setup": lambda agent: tenants.append(agent.tenant)}
            await play(palette, model := Script(*turns), hidden=[pay], settings=settings)
            found.append("resize" in model.steps[1].tools)
    assert (tenants, found) == (["acme", "acme", "globex"], [False, True, False])


@IN_PROCESS
async def test_a_refused_approval_is_never_announced_as_a_success(runtime, play, load, pay):
    successes = []
    runtime.signals.tool_called.connect(
        lambda _, call, result: None if result.is_error else successes.append(call.name)
    )
    ask_about(runtime, "pay")
    palette = load(keep=["pay"])
    ending = await play(palette, Script(("pay", {"cents": 5})), hidden=[pay])
    await play(palette, Script(), history=ending.history, approve=False, hidden=[pay])
    assert ending.paused and not successes


@IN_PROCESS
async def test_a_framework_tool_that_fails_is_not_announced_as_a_success(runtime, play, load):
    def fail() -> str:
        """Fail."""
        raise ConnectionError

    errors = []
    runtime.signals.tool_called.connect(lambda _, call, result: errors.append(result.is_error))
    with suppress(ConnectionError):  # most frameworks end the run
        await play(load(keep=["fail"]), Script(("fail", {})), hidden=[fail])
    assert all(errors)
